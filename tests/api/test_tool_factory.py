"""Tools and commands that are built from functions and objects."""

from pathlib import Path
from typing import Literal, TypedDict

import pytest

from pliant.api.commands import create_command
from pliant.api.tool_factory import create_tool
from pliant.api.tools import Call
from pliant.protocol.errors import Invalid, PliantError
from pliant.protocol.widgets import Text


class Edit(TypedDict):
    old: str


def change(
    session, path: Path, edits: list[Edit], how: Literal["a", "b"] = "a", n: int | None = None
):
    """Change a file.

    Carefully.
    """
    return {"session": session, "name": path.name, "n": n}


async def run_tool(tool, **arguments):
    return await tool.run(tool.validate(arguments), Call("the session", "item", print))


def test_create_tool_derives_name_description_and_schema_from_function():
    tool = create_tool(change)
    assert (tool.name, tool.description) == ("change", "Change a file.\n\nCarefully.")
    edit = {"type": "object", "properties": {"old": {"type": "string"}}, "required": ["old"]}
    assert tool.schema == {
        "type": "object",
        "properties": {
            "path": {"type": "string"},
            "edits": {"type": "array", "items": edit},
            "how": {"enum": ["a", "b"], "type": "string", "default": "a"},
            "n": {"type": "integer"},
        },
        "required": ["path", "edits"],
    }


def test_annotations_are_resolved_on_first_schema_access():
    def use_undefined_type(value: "Missing"): ...  # noqa: F821

    tool = create_tool(use_undefined_type)
    with pytest.raises(NameError):
        _ = tool.schema


async def test_arguments_are_converted_and_null_selects_default():
    result = await run_tool(create_tool(change), path="a/b.py", edits=[], how=None, n="3")
    assert result.content == '{"session":"the session","name":"b.py","n":3}'


@pytest.mark.parametrize(
    ("arguments", "argument_name"),
    [
        ({"edits": []}, "path"),
        ({"path": "a", "edits": 1}, "edits"),
        ({"path": 1}, "path"),
        ({"x": 1}, "x"),
    ],
)
def test_invalid_argument_error_names_the_argument(arguments, argument_name):
    with pytest.raises(Invalid, match=argument_name):
        create_tool(change).validate(arguments)


async def test_create_tool_accepts_object_with_schema():
    class Shout:
        name, description = "shout", "Shout."
        schema = {
            "type": "object",
            "properties": {"text": {"type": "string"}},
            "required": ["text"],
        }

        async def execute(self, arguments):
            return Text(arguments["text"].upper())

    result = await run_tool(create_tool(Shout()), text="hi")
    assert (result.content, result.display) == ("HI", Text("HI"))
    with pytest.raises(Invalid, match="text"):
        create_tool(Shout).validate({})


@pytest.mark.parametrize(
    ("effects", "is_contained", "is_parallel"),
    [
        (None, False, False),
        ([], True, True),
        ("read", True, True),
        (["draft"], True, False),
        (["network"], False, False),
    ],
)
async def test_effects_determine_containment_and_parallelism(effects, is_contained, is_parallel):
    tool = create_tool(change, effects=effects)
    assert ((await tool.plan({}, None)).is_contained, tool.parallel) == (is_contained, is_parallel)


async def test_tool_exception_reports_file_and_line():
    def raise_stop_iteration():
        return next(iter([]))

    line = raise_stop_iteration.__code__.co_firstlineno + 1
    with pytest.raises(PliantError, match=rf"test_tool_factory.py:{line}: .*StopIteration"):
        await run_tool(create_tool(raise_stop_iteration))


def test_create_tool_rejects_invalid_tool_name():
    with pytest.raises(Invalid, match="name="):
        create_tool(lambda: 1)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: "none", "none"),
        (lambda text: text, "A"),
        (lambda session: session, "S"),
        (lambda session, args: session + args, "SA"),
        (lambda args, s: args + s, "AS"),
        (lambda args, limit="5": args + limit, "A5"),
        (lambda args="", session=None: args + session, "AS"),
    ],
)
async def test_command_receives_only_its_declared_parameters(function, expected):
    assert await create_command(function, "/Try").run("A", "S") == expected
