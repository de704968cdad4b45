"""The names and orders that clients and models depend on, which a refactoring must not change."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from pliant.protocol import wire
from pliant.testing import say
from tests.formats.schema import SchemaComparison, describe_type

PINNED = json.loads((Path(__file__).parent / "wire_schema.json").read_text())
TOOL_NAMES = "read write edit apply_patch glob grep question skill check bash job task view"
COMMAND_NAMES = (
    "approvals review test accept reject comment undo redo apply rewind help hotkeys verbose quiet"
    " theme quit mcp model provider effort tools login logout compact context cost i reload"
    " extensions skills plugin trust new clear sessions show use branch export copy status jobs"
    " view do save load fork delete share"
)
# A headless turn imports none of these. Each must exist, so that a rename cannot void the check.
LAZY_MODULES = [
    "pliant.builtin.files.text_document",
    "pliant.mcp_client.server",
    "pliant.channels.server",
    "pliant.channels.tui",
    "pliant.core.drafts.draft_sync",
    "pliant.core.extensions.loader",
    "pliant.core.views",
    "pliant.engines.codex.rpc",
    "pliant.sandbox.instance",
    "pliant.workspace.undo.history",
    "httpx2",
    "mcp",
    "rich",
    "textual",
    "tree_sitter",
    "yaml",
]


def list_wire_types():
    types = {"client frame": wire.ClientFrame, "server frame": wire.ServerFrame}
    for name, request_type in wire.get_request_types().items():
        types |= {name: request_type, f"{name} reply": wire.get_reply_type(request_type)}
    return types


def test_every_released_frame_request_and_reply_keeps_its_encoding():
    current_types = list_wire_types()
    for name, pinned_type in PINNED["roots"].items():
        structs = {}
        current_type = describe_type(current_types[name], structs)
        comparison = SchemaComparison(PINNED["structs"], structs)
        assert list(comparison.find_problems(pinned_type, current_type)) == [], name


@pytest.mark.parametrize(("kind", "names"), [("tools", TOOL_NAMES), ("commands", COMMAND_NAMES)])
async def test_released_tools_and_commands_keep_their_order(workbench, kind, names):
    expected = names.split()
    assert [name for name in getattr(workbench.registry, kind) if name in expected] == expected


def test_a_headless_turn_imports_no_lazy_module(repo, model):
    program = (
        "import sys; from importlib.util import find_spec; from pliant import cli\n"
        "names, sys.argv[1:] = sys.argv[1:], ['run', 'hi']\n"
        "try: cli.main()\n"
        "finally:\n"
        "    imported = [name for name in names if name in sys.modules]\n"
        "    print(imported, [name for name in names if not find_spec(name)], file=sys.stderr)"
    )
    model.script(say("ok"))
    command = [sys.executable, "-c", program, *LAZY_MODULES]
    result = subprocess.run(command, cwd=repo, input="", capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("ok\n", "[] []\n")
