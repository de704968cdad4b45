"""Corrects the unambiguous mistakes in a model's tool arguments."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import msgspec

# Arguments with which other agents' tools annotate a call. Any other unknown argument could change
# the call's meaning, as `cwd` or `dry_run` would, so it is rejected.
_ANNOTATION_ARGUMENTS = {
    "description",
    "explanation",
    "justification",
    "reason",
    "reasoning",
    "summary",
}
_ANNOTATION_ARGUMENTS |= {"thought", "title", "comment"}
_ARGUMENT_ALIASES = {
    "file_path": "path",
    "filePath": "path",
    "cmd": "command",
    "old_string": "old_text",
    "new_string": "new_text",
    "oldText": "old_text",
    "newText": "new_text",
}


def normalize_arguments(value: Any, schema: dict[str, Any]) -> Any:
    """Returns `value` adjusted to the JSON `schema`.

    Parses arrays and objects that were sent as strings, maps aliases to parameter names, and drops
    annotations and blank optional values.
    """
    schema_type = schema.get("type")
    if schema_type in ("array", "object") and isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(value, type=list[Any] | dict[str, Any])
    if schema_type == "array" and isinstance(value, list | dict):
        items = value if isinstance(value, list) else [value]
        return [normalize_arguments(item, schema.get("items") or {}) for item in items]
    if "properties" in schema and isinstance(value, dict):
        return _normalize_fields(value, schema["properties"], schema.get("required", ()))
    return value


def _normalize_fields(
    arguments: dict[str, Any], fields: dict[str, Any], required: list[str]
) -> dict[str, Any]:
    normalized = {}
    for raw_name, value in arguments.items():
        canonical_name = _ARGUMENT_ALIASES.get(raw_name, "")
        name = (
            canonical_name
            if raw_name not in fields and canonical_name in fields.keys() - arguments
            else raw_name
        )
        field = fields.get(name, {})
        is_blank = value is None or (value == "" and not _allows_empty_string(field))
        if name in required or not (
            is_blank or (name in _ANNOTATION_ARGUMENTS and name not in fields)
        ):
            normalized[name] = normalize_arguments(value, field)
    return normalized


def _allows_empty_string(field: dict[str, Any]) -> bool:
    return field.get("type", "string") == "string" and "" in field.get("enum", [""])
