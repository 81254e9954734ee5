"""Compile the access rules of each root. No root's patterns are ever merged into another root's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

from txfs.core.options import (
    BUILTIN_DENY_PATTERNS,
    BUILTIN_READ_ONLY_PATTERNS,
    AccessRules,
    Options,
    ServedRules,
)
from txfs.core.paths import escape_surrogates, get_relative_path, is_within, iter_ancestors, make_lock_key
from txfs.core.patterns import PathMatcher, is_anchored
from txfs.fs.sqlite_files import strip_sidecar_suffix

PatternSetting = Literal["deny", "read_only_paths"]
_Setting = PatternSetting | Literal["allowed_extensions", "read_only"]

BUILTIN_RULES = AccessRules(deny=BUILTIN_DENY_PATTERNS, read_only_paths=BUILTIN_READ_ONLY_PATTERNS)


@lru_cache(maxsize=256)
def compile_patterns(lines: tuple[str, ...]) -> PathMatcher:
    """Compile `lines` to match lock keys, which have no uppercase letters."""
    return PathMatcher([make_lock_key(line).replace("[:upper:]", "[:lower:]") for line in lines])


@dataclass(frozen=True)
class RootRules:
    """The rules anchored at `directory`. Where directories nest, any of them can deny a path."""

    directory: str
    layers: Sequence[AccessRules]
    """In order of increasing precedence."""
    remembered: AccessRules | None = None
    """The layer of rules that is loaded from the store."""

    def get_lines(self, setting: PatternSetting, *, without: AccessRules | None = None) -> tuple[str, ...]:
        """Return the patterns of `setting` from every layer except `without`."""
        return tuple(line for each in self.layers if each is not without for line in getattr(each, setting))

    def matches(
        self, setting: PatternSetting, path: str, is_directory: bool, *, without: AccessRules | None = None
    ) -> bool:
        """Return whether `setting` matches `path`, ignoring the layer `without`."""
        patterns = compile_patterns(self.get_lines(setting, without=without))
        key = make_lock_key(get_relative_path(path, self.directory))
        # The WAL or journal of a denied database holds its rows.
        keys = {key, strip_sidecar_suffix(key)} if setting == "deny" and not is_directory else {key}
        return any(patterns.match(each, is_directory=is_directory) for each in keys)

    def has_pattern_below(self, setting: PatternSetting, path: str) -> bool:
        """Return whether `path` is an ancestor of what an anchored pattern of `setting` names."""
        patterns = compile_patterns(self.get_lines(setting))
        return patterns.has_pattern_below(make_lock_key(get_relative_path(path, self.directory)))

    @cached_property
    def _merged(self) -> AccessRules:
        return merge_rules(self.layers)

    @cached_property
    def extensions(self) -> tuple[str, ...]:
        """The merged `allowed_extensions`, normalized, each with a leading dot."""
        return tuple(
            "." + make_lock_key(extension).lstrip("*.") for extension in self._merged.allowed_extensions or ()
        )

    @property
    def read_only(self) -> bool:
        """The merged `read_only` setting."""
        return bool(self._merged.read_only)

    def format_origin(self, setting: _Setting, path: str = "", is_directory: bool = False) -> str:
        """Return the suffix for the hint of a denial by `setting`, if the remembered layer caused it."""
        if self.remembered is None:
            return ""
        if setting == "deny" or setting == "read_only_paths":
            is_cause = not self.matches(setting, path, is_directory, without=self.remembered)
        else:
            others = merge_rules(layer for layer in self.layers if layer is not self.remembered)
            is_cause = getattr(others, setting) != getattr(self._merged, setting)
        if not is_cause:
            return ""
        value = {"read_only": "0", "allowed_extensions": "'[]'"}.get(setting, "'!PATTERN'")
        return (
            f" This rule is remembered from the last server of {escape_surrogates(self.directory)}."
            f" The user can override it for one command with TXFS_{setting.upper()}={value}."
        )


def merge_rules(layers: Iterable[AccessRules]) -> AccessRules:
    """Concatenate the pattern lists of `layers`. For other settings, the last layer that sets one wins."""
    merged = AccessRules()
    for layer in layers:
        extensions = layer.allowed_extensions
        merged = AccessRules(
            deny=(*merged.deny, *layer.deny),
            read_only_paths=(*merged.read_only_paths, *layer.read_only_paths),
            allowed_extensions=merged.allowed_extensions if extensions is None else extensions,
            read_only=merged.read_only if layer.read_only is None else layer.read_only,
        )
    return merged


def get_own_rules(options: Options) -> ServedRules:
    """Return the caller's settings by source. Options that were built in Python count as explicit."""
    return options.rule_sources.own or ServedRules(
        AccessRules(
            deny=options.deny,
            read_only_paths=options.read_only_paths,
            allowed_extensions=options.allowed_extensions or None,
            read_only=options.read_only or None,
        )
    )


def find_nearest_root(path: str, roots: Iterable[str]) -> str | None:
    """Return the innermost of `roots` that contains `path`, or None."""
    return max((root for root in roots if is_within(path, root)), key=len, default=None)


def compile_rules(roots: Sequence[str], server_roots: Sequence[str], options: Options) -> list[RootRules]:
    """Return the rules of `roots`, then those of other known roots that contain them or are inside them."""
    own, remembered = get_own_rules(options), options.rule_sources.remembered
    merged = merge_rules([own.configured, own.explicit])
    if user := options.rule_sources.user:
        return list(_compile_user_rules(roots, server_roots, merged, user))
    nearest = [find_nearest_root(root, remembered) or root for root in roots]
    inner = [known for known in remembered if find_nearest_root(known, roots)]
    complete = dict.fromkeys([*nearest, *inner])
    compiled = [_compile_root(directory, own, remembered.get(directory)) for directory in complete]
    # A root nested in a remembered root still anchors the caller's own patterns.
    compiled += [RootRules(root, [_select_patterns(merged)]) for root in roots if root not in complete]
    # An enclosing root adds only its patterns, so that the inner root's exceptions to built-in ones apply.
    for directory in dict.fromkeys(parent for root in nearest for parent in iter_ancestors(root)):
        if (served := remembered.get(directory)) and directory not in complete:
            configured = own.configured if served.config_path == own.config_path else served.configured
            patterns = _select_patterns(merge_rules([configured, served.explicit]))
            compiled.append(RootRules(directory, [patterns, _select_exceptions(own.explicit)], patterns))
    return compiled


def _compile_root(directory: str, own: ServedRules, served: ServedRules | None) -> RootRules:
    if served is None:
        return RootRules(directory, [BUILTIN_RULES, own.configured, own.explicit])
    # The current content of a config file supersedes the copy that the server stored.
    is_same_file = served.config_path == own.config_path
    layer = merge_rules([served.explicit] if is_same_file else [served.configured, served.explicit])
    return RootRules(directory, [BUILTIN_RULES, own.configured, layer, own.explicit], layer)


def _compile_user_rules(
    roots: Sequence[str], server_roots: Sequence[str], server: AccessRules, user: AccessRules
) -> Iterator[RootRules]:
    # Anchored at a user's narrower root, a server's exception would match a different path.
    narrowed = replace(
        server,
        deny=_drop_anchored_exceptions(server.deny),
        read_only_paths=_drop_anchored_exceptions(server.read_only_paths),
    )
    for root in roots:
        is_narrower = find_nearest_root(root, server_roots) not in (None, root)
        yield RootRules(root, [BUILTIN_RULES, narrowed if is_narrower else server, user])
    for root in server_roots:
        yield RootRules(root, [_select_patterns(server)])


def _drop_anchored_exceptions(lines: Sequence[str]) -> list[str]:
    return [line for line in lines if not (line.startswith("!") and is_anchored(line[1:]))]


def _select_patterns(rules: AccessRules) -> AccessRules:
    return AccessRules(deny=rules.deny, read_only_paths=rules.read_only_paths)


def _select_exceptions(rules: AccessRules) -> AccessRules:
    return AccessRules(
        deny=[line for line in rules.deny if line.startswith("!")],
        read_only_paths=[line for line in rules.read_only_paths if line.startswith("!")],
    )
