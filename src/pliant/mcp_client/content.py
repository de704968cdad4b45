"""Converts MCP content blocks, in their JSON form, to text and images that any model accepts."""

from __future__ import annotations

import asyncio
from base64 import b64decode
from collections.abc import Sequence
from typing import Any, TypeAlias

import msgspec
from msgspec.structs import replace

from pliant.api.images import prepare_image
from pliant.protocol.errors import Invalid
from pliant.protocol.items import Image, ToolResult
from pliant.protocol.text import format_count

Json: TypeAlias = dict[str, Any]
MAX_IMAGES = 8


async def convert_call_result(call_result: Json, prefer_data: bool = False) -> ToolResult:
    """Convert the result of `tools/call`.

    With `prefer_data`, as for a view, prefer structured content.
    """
    result, data = (
        await convert_content_blocks(call_result.get("content") or []),
        call_result.get("structuredContent"),
    )
    if prefer_data and isinstance(data, dict) and list(data) == ["result"]:
        data = data["result"]  # The Python SDK wraps a value that is not an object.
    if data is not None and (not result.content or (prefer_data and not isinstance(data, str))):
        result = replace(result, content=msgspec.json.encode(data).decode())
    content = result.content or ("" if prefer_data else "The tool returned nothing.")
    return replace(result, content=content, status="error" if call_result.get("isError") else "ok")


async def convert_content_blocks(blocks: Sequence[Json]) -> ToolResult:
    """Join the text of `blocks`, and attach up to `MAX_IMAGES` of their images."""
    images: list[Image] = []
    texts = []
    for block in blocks:
        match block.get("resource", block):
            case {"text": str(text)}:
                texts.append(text)
            case {"data": str(data), **rest} | {"blob": str(data), **rest}:
                texts.append(
                    await _convert_binary_block(data, str(rest.get("mimeType", "data")), images)
                )
            case {"uri": _}:
                texts.append(_format_resource(block))
    return ToolResult("\n".join(texts), images=images)


async def _convert_binary_block(encoded: str, mime_type: str, images: list[Image]) -> str:
    """Return the text for a base64 block. If it is an image, also append it to `images`."""
    try:
        data = b64decode(encoded)
        if mime_type.startswith("text/"):
            return data.decode(errors="replace")
        if mime_type.startswith("image/") and len(images) < MAX_IMAGES:
            images.append(await asyncio.to_thread(prepare_image, data, ""))
            return "[An image is attached.]"
    except (ValueError, Invalid) as error:
        return f"[Unreadable {mime_type}: {error}]"
    return f"[{format_count(len(data), 'byte')} of {mime_type}, left out.]"


def convert_resource_list(resources: Sequence[Json]) -> ToolResult:
    lines = "\n".join(map(_format_resource, resources))
    return ToolResult(lines or "No resources.", summary=format_count(len(resources), "resource"))


def _format_resource(resource: Json) -> str:
    uri = resource.get("uri") or resource.get("uriTemplate")
    return f"{uri}: {resource.get('description') or resource.get('name', '')}"
