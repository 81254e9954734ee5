"""Build a tool's JSON schema, and validate arguments against it."""

import difflib
import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, Field, ValidationError, create_model

from txfs.core.errors import TxfsError
from txfs.tools.definition import Tool

Schema = dict[str, Any]

_WRITE_OPTION_FIELDS = {"dry_run": (bool, False), "reason": (str, ""), "transaction": (str | None, None)}
_MAX_NUMBER = 2**53
_MAX_PROBLEMS_LISTED = 5


def _make_field(parameter: inspect.Parameter) -> tuple[Any, Any]:
    default = ... if parameter.default is parameter.empty else parameter.default
    for member in (parameter.annotation, *get_args(parameter.annotation)):
        if get_origin(member) is Annotated:
            return parameter.annotation, Field(default, description=member.__metadata__[-1])
    return parameter.annotation, default


@cache
def _build_model(tool: Tool) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for parameter in list(inspect.signature(tool.function).parameters.values())[1:]:
        if parameter.kind is parameter.VAR_KEYWORD:
            fields |= _WRITE_OPTION_FIELDS
        else:
            fields[parameter.name] = _make_field(parameter)
    if tool.takes_request_id:
        fields["request_id"] = (str | None, None)
    return create_model(tool.name, **fields, session=(str | None, None))


@cache
def _build_full_schema(tool: Tool) -> Schema:
    schema = _build_model(tool).model_json_schema()
    return _flatten_schema(schema, schema.get("$defs", {}))


def get_input_schema(tool: Tool) -> Schema:
    """Return the schema without references or nullable unions, which some clients reject."""
    schema = _build_full_schema(tool)
    advertised = {
        name: value for name, value in schema["properties"].items() if name != "session" or tool.takes_session
    }
    return schema | {"properties": advertised}


def _flatten_schema(schema: Schema, definitions: Schema) -> Schema:
    if "$ref" in schema:
        definition = definitions[schema["$ref"].rpartition("/")[2]]
        schema = {key: value for key, value in definition.items() if key != "description"}
    flat: Schema = {}
    for key, value in schema.items():
        if key == "anyOf":
            (non_null,) = (choice for choice in value if choice.get("type") != "null")
            flat |= _flatten_schema(non_null, definitions)
        elif key == "properties":
            flat[key] = {name: _flatten_schema(member, definitions) for name, member in value.items()}
        elif key == "items":
            flat[key] = _flatten_schema(value, definitions)
        elif key not in ("title", "$defs") and (key != "default" or value):
            flat[key] = value
    return flat


def parse_arguments(tool: Tool, raw_arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the arguments, and return those that were passed, under their canonical names."""
    normalized = _normalize(raw_arguments, _build_full_schema(tool), tool.name, tool.aliases)
    try:
        parsed = _build_model(tool).model_validate(normalized)
    except ValidationError as error:
        problems = [
            f"`{'.'.join(map(str, problem['loc']))}`: {problem['msg']}"
            for problem in error.errors(include_input=False)[:_MAX_PROBLEMS_LISTED]
        ]
        hint = f"{'; '.join(problems)}. It takes: {', '.join(get_input_schema(tool)['properties'])}."
        raise TxfsError("invalid", f"Invalid arguments for {tool.name}", hint=hint) from None
    return {name: getattr(parsed, name) for name in normalized}


def _fold_name(name: str) -> str:
    return name.replace("_", "").lower()


def _normalize(value: Any, schema: Schema, location: str, aliases: Mapping[str, str]) -> Any:
    """Coerce the variants that clients send. A string is parsed only if `schema` expects a container."""
    expected_type = schema.get("type")
    if expected_type in ("array", "object") and isinstance(value, str):
        with suppress(ValueError, RecursionError):  # It may be a glob such as [ab].py.
            value = json.loads(value) if value.lstrip().startswith(("[", "{")) else value
        value = [value] if expected_type == "array" and isinstance(value, str) else value
    if expected_type == "array" and isinstance(value, list):
        return [_normalize(item, schema.get("items", {}), location, aliases) for item in value]
    if expected_type == "string" and type(value) is int:
        return str(value)
    is_number = expected_type in ("integer", "number") and isinstance(value, int | float)
    if is_number and not abs(value) < _MAX_NUMBER:  # The negation also rejects NaN.
        raise TxfsError("invalid", f"A number for {location} is out of range", hint="Send a smaller one.")
    if "properties" not in schema or not isinstance(value, Mapping):
        return value
    properties = schema["properties"]
    normalized: dict[str, Any] = {}
    for key, member in value.items():
        name = key if key in properties else _resolve_name(key, properties, location, aliases)
        if member is None:
            continue
        member = _normalize(member, properties[name], f"`{name}`", aliases)
        if normalized.setdefault(name, member) != member:
            raise TxfsError("invalid", f"`{name}` was given two different values", hint="Pass it once.")
    return normalized


def _resolve_name(key: str, properties: Schema, location: str, aliases: Mapping[str, str]) -> str:
    names = {_fold_name(alias): name for alias, name in aliases.items() if name in properties}
    names |= {_fold_name(name): name for name in properties}
    if name := names.get(_fold_name(key)):
        return name
    similar = difflib.get_close_matches(_fold_name(key[:100]), names, 1, 0.5)
    suggestion = f"Did you mean `{names[similar[0]]}`? " if similar else ""
    hint = f"{suggestion}It takes: {', '.join(properties)}."
    raise TxfsError("invalid", f"Unknown argument for {location}", key[:100], hint)
