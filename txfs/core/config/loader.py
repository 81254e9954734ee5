"""Merge the settings: flags override the environment, which overrides the config file.

pydantic takes longer to import than most commands take to run, so `validation` is imported only when
there is a value that can be invalid.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

from txfs.core.config.settings import SERVER_SETTING_NAMES, SETTING_NAMES, Settings
from txfs.core.errors import TxfsError
from txfs.core.options import DEFAULT_STORE, AccessRules, RuleSources, ServedRules

VARIABLE_PREFIX = "TXFS_"
VARIABLE_ALIASES = {
    "ALLOWED_BASE_DIR": "roots",
    "WORKSPACE_MCP_WORKSPACE_ROOT": "roots",
    "TXFS_WORKSPACE_ROOT": "roots",
    "WORKSPACE_MCP_CONFIG": "config",
    "WORKSPACE_MCP_MAX_FILE_SIZE_BYTES": "max_file_size_bytes",
    "WORKSPACE_MCP_REQUIRE_OVERWRITE_CONFIRMATION": "require_overwrite_confirmation",
    "TRANSPORT": "transport",
    "PORT": "port",
}
"""In order of increasing precedence. `TXFS_<NAME>` overrides them all."""

_UNVALIDATED_SETTINGS = frozenset({"store", "session", "config"})
_PATH_SETTINGS = frozenset({"store", "config", "key_file", "tls_cert", "tls_key"})
_CUMULATIVE_SETTINGS = frozenset({"deny", "read_only_paths"})
"""A flag that denies one more path must not allow those that the file denies."""

SettingsLayer = dict[str, Any]


def load_settings(flags: Mapping[str, Any] | None = None, *, serving: bool = False) -> Settings:
    """Load the settings. `flags` has only those given. The server's variables are read only if `serving`."""
    explicit = _merge_layers(_read_environment(serving), _parse_flags(flags or {}))
    default_path = os.path.join(_make_absolute(explicit.get("store", DEFAULT_STORE)), "config.toml")
    config_path = explicit.get("config") or default_path
    configured: SettingsLayer = {}
    if explicit.get("config") or os.path.lexists(config_path):
        from txfs.core.config.validation import read_config_file

        configured = _resolve_paths(read_config_file(config_path), os.path.dirname(config_path))
        configured["config"] = config_path
    process_rules = ServedRules(_extract_rules(explicit), _extract_rules(configured), config_path)
    return Settings(**_merge_layers(configured, explicit), rule_sources=RuleSources(own=process_rules))


def _extract_rules(layer: SettingsLayer) -> AccessRules:
    return AccessRules(**{each.name: layer[each.name] for each in fields(AccessRules) if each.name in layer})


def _merge_layers(base: SettingsLayer, override: SettingsLayer) -> SettingsLayer:
    merged = base | override
    for name in _CUMULATIVE_SETTINGS & merged.keys():
        merged[name] = (*base.get(name, ()), *override.get(name, ()))
    return merged


def _parse_flags(flags: Mapping[str, Any]) -> SettingsLayer:
    # Only strings need validation: boolean and repeated flags are already parsed.
    names = [name for name in flags if isinstance(flags[name], str) and name not in _UNVALIDATED_SETTINGS]
    values = {name: flags[name] for name in names}
    if values:
        from txfs.core.config.validation import validate_settings

        values = validate_settings(values, lambda name: "--" + name.replace("_", "-"))
    return _resolve_paths({**flags, **values})


def _read_environment(serving: bool) -> SettingsLayer:
    setting_names = VARIABLE_ALIASES | {VARIABLE_PREFIX + name.upper(): name for name in SETTING_NAMES}
    _reject_misspelled_variables(setting_names)
    variables = {
        name: variable
        for variable, name in setting_names.items()
        if os.environ.get(variable) and (serving or name not in SERVER_SETTING_NAMES)
    }
    values: SettingsLayer = {name: os.environ[variable] for name, variable in variables.items()}
    if "roots" in values and variables["roots"] in VARIABLE_ALIASES:  # An alias names a single root.
        values["roots"] = [values["roots"]]
    if values.keys() - _UNVALIDATED_SETTINGS:
        from txfs.core.config.validation import validate_settings

        values = validate_settings(values, variables.__getitem__)
    return _resolve_paths(values)


def _reject_misspelled_variables(known: Collection[str]) -> None:
    """A misspelled TXFS_READ_ONLY must not leave the roots writable. Dissimilar names are ignored."""
    for variable in os.environ:
        if variable.upper().startswith(VARIABLE_PREFIX) and variable not in known:
            from difflib import get_close_matches

            names = [name.removeprefix(VARIABLE_PREFIX) for name in known if name.startswith(VARIABLE_PREFIX)]
            if similar := get_close_matches(variable.upper().removeprefix(VARIABLE_PREFIX), names, 1, 0.7):
                hint = f"Did you mean {VARIABLE_PREFIX}{similar[0]}?"
                raise TxfsError("invalid", "Unknown setting in the environment", variable, hint)


def _resolve_paths(layer: SettingsLayer, base_directory: str = "") -> SettingsLayer:
    """Make the paths of `layer` absolute, relative to `base_directory` or else the current directory."""

    def resolve_roots(paths: Iterable[str]) -> tuple[str, ...]:
        return tuple(_make_absolute(path, base_directory) for path in paths)

    result = layer | {
        name: _make_absolute(layer[name], base_directory) for name in _PATH_SETTINGS & set(layer)
    }
    if "roots" in layer:
        result["roots"] = resolve_roots(layer["roots"])
    if users := layer.get("users"):
        result["users"] = {
            name: replace(user, roots=resolve_roots(user.roots)) for name, user in users.items()
        }
    return result


def _make_absolute(path: str, base_directory: str = "") -> str:
    try:
        return os.path.abspath(os.path.join(base_directory, os.path.expanduser(path)))
    except FileNotFoundError:
        hint = "Give an absolute path."
        raise TxfsError("not_found", "The current directory no longer exists", path, hint) from None
