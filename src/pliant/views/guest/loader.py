"""Compiles a view's source into a module, and supplies the names that it uses."""

from __future__ import annotations

import builtins
import dis
import re
import sys
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any

from pliant.views.guest.controls import Button, Checkbox, Input, Select, Tabs
from pliant.views.guest.display import (
    Bars,
    Code,
    Column,
    Diff,
    Heading,
    Log,
    Markdown,
    Progress,
    Row,
    Spacer,
    Sparkline,
    Stat,
    Text,
)
from pliant.views.guest.effects import ask, call, note, refresh, run
from pliant.views.guest.fingerprint import walk_code_objects
from pliant.views.guest.runtime import FILENAME, ViewError, runtime
from pliant.views.guest.sources import file, mcp, processes, sh
from pliant.views.guest.state import State
from pliant.views.guest.tables import Table

_API: tuple[Any, ...] = (
    *(State, sh, file, mcp, processes, run, call, ask, note, refresh),
    *(Column, Row, Tabs, Text, Markdown, Code, Diff, Log, Stat, Progress, Bars, Sparkline),
    *(Button, Checkbox, Select, Input, Table),
)
# Each widget's names in other toolkits.
_SYNONYMS: dict[Any, str] = {
    Column: "Vertical VStack Stack Panel Card Section Container Box Group",
    Row: "Horizontal HStack",
    Text: "Label Static Badge",
    Heading: "Heading Header Title",
    Spacer: "Spacer Divider Rule Separator",
    Stat: "Metric",
    Progress: "ProgressBar Gauge",
    Bars: "BarChart",
    Checkbox: "Switch Toggle",
    Select: "Dropdown",
    Input: "TextInput",
    Table: "DataTable",
}
NAMES = {member.__name__: member for member in _API}
NAMES |= {word: widget for widget, words in _SYNONYMS.items() for word in words.split()}
_STDLIB_MEMBERS = {
    "collections": "Counter defaultdict deque namedtuple OrderedDict",
    "pathlib": "Path",
    "datetime": "datetime date timedelta timezone",
    "functools": "partial",
    "dataclasses": "dataclass",
}
_MODULE_BY_MEMBER = {
    name: module for module, names in _STDLIB_MEMBERS.items() for name in names.split()
}
_API_MODULE_NAMES = (
    "pliant",
    "pliant.views",
    "pliant.view",
    "pliant.widgets",
    "pliant.ui",
    "views",
)


def compile_view(source: str) -> tuple[CodeType, dict[str, Any]]:
    """Returns the code of `source`, and values for the names that it uses without defining.

    An unknown name raises `ViewError` now, not later when a handler uses it.
    """
    if fenced := re.fullmatch(r"\s*```\w*\n(.*)```\s*", source, re.DOTALL):
        source = fenced[1]
    if source.lstrip("\n").startswith((" ", "\t")):
        from textwrap import dedent

        source = dedent(source)
    runtime.lines = source.split("\n")
    code = compile(source, FILENAME, "exec", dont_inherit=True)
    for name in _API_MODULE_NAMES:
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(NAMES, __path__=[])
    names = dict(NAMES)
    for name, line in _find_undefined_names(code).items():
        if name == "datetime" and re.search(r"\bdatetime\.(date|time|UTC)", source):
            names[name] = import_module(name)
        elif name in _MODULE_BY_MEMBER:
            names[name] = getattr(import_module(_MODULE_BY_MEMBER[name]), name)
        elif name in sys.stdlib_module_names:
            names[name] = import_module(name)
        elif not re.search(r"import \*|globals\(\)", source):
            api_names = " ".join(member.__name__ for member in _API)
            raise ViewError(
                f"NameError: name {name!r} is not defined. Besides the standard library there are:"
                f" {api_names}\n  line {line}: {runtime.get_source_line(line)}"
            )
    return code, names


def _find_undefined_names(code: CodeType) -> dict[str, int]:
    """Returns the line of the first use of each global name that `code` never assigns."""
    used: dict[str, int] = {}
    defined = {*vars(builtins), *NAMES, "__file__", "__annotations__"}
    for code_object in walk_code_objects(code):
        for instruction in dis.get_instructions(code_object):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                used.setdefault(
                    instruction.argval,
                    (instruction.positions and instruction.positions.lineno) or 0,
                )
            elif instruction.opname in ("STORE_GLOBAL", "STORE_NAME"):
                defined.add(instruction.argval)
    return {name: line for name, line in used.items() if name not in defined}


def execute_view(code: CodeType, names: dict[str, Any]) -> Any:
    """Runs `code` with the globals `names`, and returns its `view`."""
    module = sys.modules["view"] = ModuleType("view")
    vars(module).update(names, __file__="view.py")
    exec(code, vars(module))
    for name in ("view", "render", "main"):
        if name in vars(module):
            return vars(module)[name]
    raise ViewError("The file must define view(), which returns a widget.")
