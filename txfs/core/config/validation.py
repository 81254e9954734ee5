"""Validate one source of settings at a time, so that an error can name the source of its value."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, ValidationError, create_model
from pydantic_core import ErrorDetails

from txfs.core.config.settings import SETTING_NAMES, Settings, User
from txfs.core.errors import TxfsError, translate_errors
from txfs.core.options import MIB
from txfs.core.patterns import PathMatcher

_MAX_FILE_BYTES = MIB
_KEY_ALIASES = {"workspace_root": "roots"}


def _parse_list(value: object, separator: str = ",") -> object:
    """Accept a list as one string, as in a variable: JSON, or items between separators."""
    if not isinstance(value, str):
        return value
    if re.match(r'\s*\[\s*["\]]', value):
        return json.loads(value)
    # A comma inside braces belongs to its pattern.
    return [item.strip() for item in re.split(rf"{separator}(?![^{{]*\}})", value) if item.strip()]


def _check_patterns(lines: tuple[str, ...]) -> tuple[str, ...]:
    if braced := next((line for line in lines if re.search(r"(?<!\\)\{[^{}]*,[^{}]*\}", line)), None):
        raise ValueError(
            f"gitignore syntax has no braces, so {braced} would match nothing. List each pattern"
        )
    try:
        PathMatcher(lines).validate()
    except TxfsError as error:
        raise ValueError(f"{error.cause} ({error.path}). {error.hint}") from None
    return lines


def _check_format(pattern: str, message: str, text: str) -> str:
    if not re.fullmatch(pattern, text):
        raise ValueError(message)
    return text


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _normalize_keys(values: Any, names: Collection[str]) -> Any:
    """Map each key to one of the setting `names`, and drop null values."""
    if not isinstance(values, Mapping):
        return {} if values is None else values
    normalized = {}
    for key, value in values.items():
        name = _KEY_ALIASES.get(name := str(key).replace("-", "_"), name)
        if name not in names:
            similar = difflib.get_close_matches(name[:100].lower(), names, 1)
            hint = f"Did you mean `{similar[0]}`?" if similar else f"The settings are {', '.join(names)}."
            raise ValueError(f"There is no setting `{str(key)[:100]}`. {hint}")
        if name in normalized:
            raise ValueError(f"`{name}` is given twice.")
        if value is not None:
            normalized[name] = value
    return normalized


def _parse_user(values: Any) -> User:
    return User(**_validate_fields(User, _normalize_keys(values, [field.name for field in fields(User)])))


_check_token = partial(_check_format, r"[!-~]+", "A token is ASCII, with no spaces")
_check_user_name = partial(
    _check_format,
    r"[a-z0-9][a-z0-9._-]{0,39}",
    "A user name is up to 40 lower-case letters, digits, dots, dashes and underscores",
)
_NOT_BOOLEAN = BeforeValidator(_reject_boolean)
_Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
_TextList = Annotated[tuple[_Text, ...], BeforeValidator(_parse_list)]
_Size = Annotated[ByteSize, Field(gt=0, lt=2**60), AfterValidator(int), _NOT_BOOLEAN]
_SCHEMA_BY_TYPE: dict[object, Any] = {
    str: _Text,
    str | None: _Text,
    Sequence[str]: _TextList,
    int: Annotated[int, Field(gt=0), _NOT_BOOLEAN],
    float: Annotated[float, Field(gt=0, le=86_400), _NOT_BOOLEAN],
}
_SCHEMA_BY_NAME: dict[str, Any] = {
    "roots": Annotated[tuple[_Text, ...], BeforeValidator(lambda value: _parse_list(value, os.pathsep))],
    "deny": Annotated[_TextList, AfterValidator(_check_patterns)],
    "read_only_paths": Annotated[_TextList, AfterValidator(_check_patterns)],
    "port": Annotated[int, Field(ge=0, le=65_535), _NOT_BOOLEAN],
    "token": Annotated[str, AfterValidator(_check_token)],
    "users": Annotated[
        dict[Annotated[str, AfterValidator(_check_user_name)], Annotated[Any, AfterValidator(_parse_user)]],
        BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value),
    ],
    **{name: _Size for name in SETTING_NAMES if name.endswith("_bytes")},
}


def _validate_fields(dataclass_type: type[Any], values: Any) -> dict[str, Any]:
    """Validate and convert `values` as fields of `dataclass_type`. A schema is built only for those given."""
    if not isinstance(values, Mapping):
        raise ValueError("Input should be a table of settings")
    schemas: dict[str, Any] = {
        field.name: _SCHEMA_BY_NAME.get(field.name) or _SCHEMA_BY_TYPE.get(field.type, field.type)
        for field in fields(dataclass_type)
        if field.name in values
    }
    model = create_model(dataclass_type.__name__, __config__={"extra": "forbid"}, **schemas)
    return dict(model.model_validate(values))


def validate_settings(values: Mapping[str, Any], get_origin: Callable[[str], str]) -> dict[str, Any]:
    """Validate and convert `values`. `get_origin` maps a setting's name to its source, for errors."""
    if values.get("transport") in ("streamable-http", "streamable_http"):
        values = {**values, "transport": "http"}
    try:
        return _validate_fields(Settings, values)
    except ValidationError as error:
        first, *others = error.errors(include_input=False)  # The input may be a token.
        detail = "\n".join(f"Also `{_format_key(other)}`: {_format_message(other)}" for other in others[:10])
        cause, origin = f"Bad value for `{_format_key(first)}`", get_origin(str(first["loc"][0]))
        raise TxfsError("invalid", cause, origin, _format_message(first), detail) from None


def _format_key(error: ErrorDetails) -> str:
    return ".".join(str(part) for part in error["loc"] if part != "[key]")


def _format_message(error: ErrorDetails) -> str:
    text = error["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list")
    if error["type"].startswith("byte_size"):
        text = "Input should be a size, such as 1048576 or 10MiB"
    return text if text.endswith((".", "?")) else text + "."


def read_config_file(path: str) -> dict[str, Any]:
    """Parse and validate a TOML, YAML or JSON config file."""
    document = _parse_file(path)
    if not isinstance(document, Mapping):
        raise TxfsError("invalid", "The config file contains no settings", path, "Write key-value pairs.")
    try:
        values = _normalize_keys(document, [name for name in SETTING_NAMES if name != "config"])
    except ValueError as error:
        raise TxfsError("invalid", "Bad key in the config file", path, str(error)) from None
    if isinstance(values.get("roots"), str):
        values["roots"] = [values["roots"]]
    return validate_settings(values, lambda name: path)


def _parse_yaml(text: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None


def _parse_file(path: str) -> Any:
    file = Path(path)
    parsers: dict[str, Callable[[str], Any]]
    parsers = {".toml": tomllib.loads, ".yaml": _parse_yaml, ".yml": _parse_yaml, ".json": json.loads}
    if not (parse := parsers.get(file.suffix.lower())):
        hint = f"Use one of the extensions {', '.join(parsers)}."
        raise TxfsError("invalid", "Unknown config file format", path, hint)
    if not os.path.isfile(path):
        raise TxfsError("not_found", "Config file not found", path, "Check --config and TXFS_CONFIG.")
    with translate_errors(path):
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise TxfsError("too_large", "The config file is over 1 MiB", path, "Check the path.")
        try:
            text = file.read_text(encoding="utf-8-sig")
            return (parse(text) if text.strip() else None) or {}
        except UnicodeDecodeError:
            raise TxfsError("encoding", "The config file is not UTF-8", path, "Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise TxfsError("invalid", "Could not parse the config file", path, f"{error}.") from None
