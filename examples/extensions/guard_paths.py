"""Keeps the file tools away from generated files. A command can still change them."""

import re
from fnmatch import fnmatch

PROTECTED = ("*.lock", "*package-lock.json", "migrations/*", "*/migrations/*")
PATCH_PATH = re.compile(r"^\s*\*\*\* (?:\w+ File|Move to): (.+)$", re.MULTILINE)


def on_tool_call(name, args, session):
    if name not in ("write", "edit", "apply_patch"):
        return None
    for raw_path in PATCH_PATH.findall(args.get("input", "")) or [args.get("path", "")]:
        path = session.files.locate(raw_path.strip()).path  # With `..` and links resolved.
        if any(fnmatch(path.lower(), pattern) for pattern in PROTECTED):
            return f"{path} is generated. Run the tool that makes it."
    return None


def register(ctx):
    ctx.hooks.add(on_tool_call)
