"""Registers the `view` tool, the slash commands for views and saves, and the built-in views."""

from __future__ import annotations

from pliant.api.context import Context
from pliant.api.tools import Call
from pliant.builtin import lazy_command
from pliant.builtin.files import Edit
from pliant.protocol.items import ToolResult

DESCRIPTION = """\
Show a live, interactive screen beside the chat (dashboard, browser, form). source is Python that \
defines view(), rerun on each event or new data. Get data from sources; never paste it. Returns \
the rendering or the error. edits changes the open view, keeping its state; no arguments gives \
its code. No imports needed; the stdlib works; no writing or network.

state = State(path=None)
def view():
    dirty = sh("git status --porcelain", every=2, parse=lambda l: {"state": l[:2], "path": l[3:]})
    return Column(
        Row(Stat("Changed", len(dirty.rows)), Button("Test", lambda: run("make test"))),
        Table(dirty.rows, on_select=lambda row: state.update(path=row["path"])),
        state.path and Diff(sh(["git", "diff", "--", state.path]).text))

Sources (read-only; in view(), max 100; cached by command, so put no clock time in one):
sh(cmd|argv, every=secs, parse=fn(line), network=False) (True for curl; and gh, docker, kubectl: \
no pipes), file(path, parse, tail=N) (follows changes), mcp(server, tool, args, every), \
processes() (rows: pid user cpu mem(bytes) command).
Each has .text .rows (parse giving None drops a line) .json .code .error. No loading check needed.
Widgets (children may be lists, strings or falsy; tone: ok warn error info dim):
Column(*children, title) Row(*children) Tabs({label: child|fn}) Text(text, tone, bold) \
Markdown(text) Code(text, language, start_line, highlight=[n]) Diff(text) Log(text) \
Stat(label, value, tone, format) Progress(0..1, label) Bars({label: n}, format) \
Sparkline(numbers, label) Button(label, on_press, tone, disabled) \
Checkbox(label, checked, on_change) Select(options, value, on_change, label) \
Input(label, value, on_change, on_submit, lines)
Table(dicts, columns=[keys], sort="-key", format={key: "bytes"|"percent"(of 100)|"ago"(unix)|\
"duration"(secs)|fn(value)}, tone=fn(row), on_select=fn(row), actions={label: fn(row)}, empty) \
sorts, searches and scrolls any number of rows itself; keep numbers raw.
on_change/on_submit get the new value. Only in handlers: change state, \
run(cmd|argv, then=fn(result with .text .code)) (user approves; unsandboxed; \
then sources refresh), call(server, tool, args, then), ask(prompt) \
(starts a turn for you), note(text) (context for your next turn), refresh()."""

BUILT_IN_VIEWS = ("repo", "diff", "processes", "disk", "logs", "release", "prs")
_MODULE = "pliant.builtin.views.commands"
_COMMANDS = (
    lazy_command(
        f"{_MODULE}:open_view",
        "view",
        "Open a view, choose one, or close the open one.",
        area="Views",
        usage="[NAME|FILE|off]",
    ),
    lazy_command(
        f"{_MODULE}:operate_view",
        "do",
        "Use a control of the view by its name, or print the view.",
        area="Views",
        usage="[CONTROL [VALUE]]",
    ),
    lazy_command(
        f"{_MODULE}:save_view",
        "save",
        "Save the view, its state and the conversation.",
        area="Views",
        usage="[NAME]",
    ),
    lazy_command(
        f"{_MODULE}:load_save",
        "load",
        "Go on from a save, or browse the saves.",
        area="Views",
        usage="[NAME]",
    ),
    lazy_command(
        f"{_MODULE}:fork_save",
        "fork",
        "Start a new conversation from a save.",
        area="Views",
        usage="[NAME]",
    ),
    lazy_command(f"{_MODULE}:delete_save", "delete", "Delete a save.", area="Views", usage="NAME"),
    lazy_command(
        f"{_MODULE}:share_view",
        "share",
        "Write the open view, or a save's, to .pliant/views/.",
        area="Views",
        usage="[NAME]",
    ),
)


async def view(
    call: Call, source: str = "", edits: list[Edit] | None = None, title: str = ""
) -> ToolResult:
    from pliant.builtin.views.tool import run_view_tool

    return await run_view_tool(call, source, edits or [], title)


def register(ctx: Context) -> None:
    ctx.tools.register(
        view, description=DESCRIPTION, effects=["read"], parallel=False, for_subagents=False
    )
    for command in _COMMANDS:
        ctx.commands.register(command)
    for name in BUILT_IN_VIEWS:
        ctx.views.add_path(f"library/{name}.py")
