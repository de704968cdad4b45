"""Formats each file that the agent changes. The formatter works in the draft, like the agent."""

import re
from pathlib import PurePath

FORMATTERS = {
    ".py": ["ruff", "format", "--quiet", "--no-cache"],
    ".go": ["gofmt", "-w"],
    ".rs": ["rustfmt"],
}


async def on_tool_result(name, content, is_error, session):
    if is_error or name not in ("write", "edit", "apply_patch"):
        return None
    for path in re.findall(r"^(?:Created|Changed) (.+)$", content, re.MULTILINE):
        if formatter := FORMATTERS.get(PurePath(path).suffix):
            location = session.files.locate(path)
            before = session.files.physical(location).read_bytes()
            result = await session.shell.run([*formatter, f"./{path}"], timeout=30)
            if result.code:
                content += f"\n{formatter[0]} failed: {result.output}"
            elif session.files.physical(location).read_bytes() != before:
                content += f"\n{path} was reformatted. Read it again before you edit it."
    return content


def register(ctx):
    ctx.hooks.add(on_tool_result)
