"""Presents an MCP server's elicitation requests to the user as forms."""

from __future__ import annotations

from typing import Any

import msgspec

from pliant.api.session import Session
from pliant.protocol.asks import Ask, Field, Option
from pliant.protocol.errors import Invalid
from pliant.protocol.widgets import Column, Text

MAX_FIELDS = 30
_TYPES = {"integer": int, "number": int | float, "boolean": bool}
_BOOLEANS = {"yes": "true", "y": "true", "no": "false", "n": "false"}


async def elicit_form(
    session: Session, server_name: str, message: str, form: dict[str, Any]
) -> dict[str, Any]:
    """Ask the user for the fields of the JSON schema `form`, and return the elicitation result.

    The form is shown again until its values are valid or the user dismisses it.
    """
    schemas = form.get("properties", {})
    if len(schemas) > MAX_FIELDS:
        return {"action": "decline"}
    required = form.get("required", ())
    entered_values = {
        name: _format_default(schema.get("default", "")) for name, schema in schemas.items()
    }
    options = [] if schemas else [Option("accept", "Yes"), Option("decline", "No")]
    error_message = ""
    while True:
        fields = [
            Field(name, _format_label(name, schema), entered_values[name])
            for name, schema in schemas.items()
        ]
        detail = Column([Text(message), *[Text(error_message, "error")] * bool(error_message)])
        answer = await session.ask(
            Ask(f"The MCP server {server_name} asks", options, detail=detail, fields=fields)
        )
        if not answer.values and answer.option != "accept":
            return {"action": "decline" if answer.option else "cancel"}
        entered_values |= answer.values
        try:
            values = {
                name: _parse_value(name, entered_values[name].strip(), schema)
                for name, schema in schemas.items()
                if entered_values[name].strip() or name in required
            }
        except Invalid as error:
            error_message = str(error)
        else:
            return {"action": "accept", "content": values}


def _list_choices(schema: dict[str, Any]) -> list[str]:
    item_schema = schema.get("items", schema)
    titled_choices = item_schema.get("oneOf") or item_schema.get("anyOf") or ()
    return [*item_schema.get("enum", ()), *(choice["const"] for choice in titled_choices)]


def _format_label(name: str, schema: dict[str, Any]) -> str:
    choices = ["yes", "no"] if schema.get("type") == "boolean" else _list_choices(schema)
    return str(schema.get("title", name)) + (f" ({', '.join(choices)})" if choices else "")


def _format_default(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(value) if isinstance(value, list) else str(value)


def _parse_value(name: str, text: str, schema: dict[str, Any]) -> Any:
    """Convert the entered `text` to the type in `schema`.

    Raise `Invalid` if it does not conform.
    """
    value_type = schema.get("type", "string")
    if not text:
        raise Invalid(f"{name} is required.")
    if value_type in _TYPES:
        try:
            return msgspec.convert(
                _BOOLEANS.get(text.lower(), text), _TYPES[value_type], strict=False
            )
        except msgspec.ValidationError:
            raise Invalid(f"{name} takes {value_type} values.") from None
    items = [item.strip() for item in text.split(",")] if value_type == "array" else [text]
    if (choices := _list_choices(schema)) and not set(items) <= set(choices):
        raise Invalid(f"{name} takes one of {', '.join(choices)}.")
    return items if value_type == "array" else text
