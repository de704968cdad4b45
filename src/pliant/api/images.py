"""Converts images to a format and size that every provider accepts."""

from __future__ import annotations

import io
import re
from binascii import crc32

from pliant.protocol.errors import Invalid
from pliant.protocol.items import Image

MAX_SIDE = 2000  # Pixels, after scaling.
MAX_BYTES = 3_000_000  # After scaling.
MAX_PIXELS = 150_000_000  # Before scaling.
_SIGNATURE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)


def is_image(data: bytes) -> bool:
    return _SIGNATURE.match(data) is not None


def prepare_image(data: bytes, name: str) -> Image:
    """Returns `data` as a PNG or JPEG within the limits, or raises `Invalid`.

    A rejected image would make every later request fail. This is slow for a large image, so call it
    in a thread.
    """
    import PIL.Image
    import PIL.ImageOps

    data = _remove_corrupt_optional_chunks(data) if data.startswith(b"\x89PNG") else data
    PIL.Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow raises at twice this limit.
    try:
        image: PIL.Image.Image = PIL.Image.open(
            io.BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP"]
        )
        is_within_limits = max(image.size) <= MAX_SIDE and len(data) <= MAX_BYTES
        if is_within_limits and image.format in ("PNG", "JPEG"):
            image.load()
            return Image(f"image/{image.format.lower()}", data, name)
        image.thumbnail((MAX_SIDE, MAX_SIDE))
        image = PIL.ImageOps.exif_transpose(image)
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError):
        raise Invalid(
            f"{name or 'The image'} is not a whole PNG, JPEG, GIF or WebP of at most"
            f" {MAX_PIXELS // 10**6} megapixels."
        ) from None
    encoded = io.BytesIO()
    image.convert("RGBA").save(encoded, "PNG")
    if encoded.tell() <= MAX_BYTES:
        return Image("image/png", encoded.getvalue(), name)
    encoded = io.BytesIO()
    image.convert("RGB").save(encoded, "JPEG", quality=80)
    return Image("image/jpeg", encoded.getvalue(), name)


def _remove_corrupt_optional_chunks(png: bytes) -> bytes:
    """Removes optional chunks with a bad checksum. Browsers ignore those, so they are common."""
    chunks, start = [png[:8]], 8
    while start < len(png):
        chunk = png[start : start + 12 + int.from_bytes(png[start : start + 4])]
        if not chunk[4:5].islower() or crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            chunks.append(chunk)
        start += len(chunk)
    return b"".join(chunks)
