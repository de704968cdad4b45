"""Implements the slash commands for views and saves."""

from __future__ import annotations

from pliant.api.commands import CommandOutcome, Prompt
from pliant.api.session import Session
from pliant.formatting.sessions import format_local_time
from pliant.protocol.asks import Ask, Field, Option
from pliant.protocol.errors import Invalid, NotFound
from pliant.protocol.requests import views as r
from pliant.protocol.requests.turns import Directive
from pliant.protocol.text import format_count
from pliant.protocol.widgets import table


async def open_view(name: str, session: Session) -> CommandOutcome:
    """Open the view `name`, close the open one for "off", or let the user choose one."""
    if name.lower() == "off":
        await session.request(r.CloseView(session.id))
        return None
    if not name:
        views = await session.request(r.ListViews())
        earlier_views = [
            entry for entry in reversed(session.state.views.values()) if entry != session.state.view
        ]
        options = [
            *(
                Option(entry.view, entry.title, f"earlier, {format_local_time(entry.at)}")
                for entry in earlier_views
            ),
            *(Option(entry.name, entry.name, entry.description) for entry in views),
        ]
        answer = await session.ask(Ask("Which view?", options))
        if answer.unattended:
            return table(["view", ""], [[option.label, option.hint] for option in options])
        name = answer.option
    if name:
        await session.request(r.OpenView(session.id, _strip_quotes(name)))
    return None


async def operate_view(args: str, session: Session) -> CommandOutcome:
    """Operate a control of the open view. Return the rendered view, or the prompt that it sends."""
    rendered_view, prompt = await session.views.run_do_command(args)
    return Prompt(prompt, literal=True) if prompt else rendered_view


async def save_view(name: str, session: Session) -> CommandOutcome:
    """Save the view, its state and the conversation. Ask before overwriting a save."""
    saves, mounted_view = session.views.saves, session.state.view
    if not (name := _strip_quotes(name) or saves.current_name):
        field = Field("name", "Name", mounted_view.title if mounted_view else "")
        answer = await session.ask(Ask("Save as", fields=[field]))
        if not (name := answer.values.get("name", "").strip()):
            raise Invalid("Give the save a name: /save NAME")
    if saves.exists(name):
        options = [Option("keep", "Keep it"), Option("overwrite", "Overwrite it")]
        if (await session.ask(Ask(f"The save {name} exists.", options))).option != "overwrite":
            return "Nothing was saved."
    saves.write(name)
    return f"Saved as {name}."


async def load_save(name: str, session: Session) -> CommandOutcome:
    """Switch to the save `name`. With no name, ask for a save and for what to do with it."""
    if name:
        return Directive("switch", await session.views.saves.load(_strip_quotes(name)))
    if not (name := await _pick_save(session, "Which save?")):
        return None
    commands = {"load": load_save, "fork": fork_save, "share": share_view, "delete": delete_save}
    options = [
        Option("load", "Load", "go on with its conversation"),
        Option("fork", "Fork", "start a new conversation from it"),
        Option("share", "Share", "write its view to .pliant/views/"),
        Option("delete", "Delete"),
    ]
    answer = await session.ask(Ask(name, options))
    return await commands[answer.option](f'"{name}"', session) if answer.option else None


async def fork_save(name: str, session: Session) -> CommandOutcome:
    if not (name := _strip_quotes(name) or await _pick_save(session, "Fork which save?")):
        return None
    return Directive("switch", await session.views.saves.fork(name))


async def delete_save(name: str, session: Session) -> CommandOutcome:
    if not (name := _strip_quotes(name) or await _pick_save(session, "Delete which save?")):
        return None
    session.views.saves.delete(name)
    return f"Deleted the save {name}."


async def share_view(name: str, session: Session) -> CommandOutcome:
    """Write the code of the save `name`, or of the open view, to `.pliant/views/`."""
    name = _strip_quotes(name)
    if not (
        name
        or session.state.view
        or (name := await _pick_save(session, "Share which save's view?"))
    ):
        return None
    file = await session.views.saves.share(name)
    return f"Wrote {file}. It holds the view's code only." if file else "Nothing was written."


async def _pick_save(session: Session, title: str) -> str:
    """Ask the user for a save. Return its name, or "" if none is chosen."""
    if not (saves := await session.request(r.ListSaves())):
        raise NotFound("This workspace has no saves yet. /save NAME makes one.")
    hints = [
        [
            summary.title or "no view",
            format_count(summary.turns, "turn"),
            format_local_time(summary.saved),
        ]
        for summary in saves
    ]
    options = [
        Option(summary.name, summary.name, ", ".join(hint))
        for summary, hint in zip(saves, hints, strict=True)
    ]
    answer = await session.ask(Ask(title, options))
    if answer.unattended:
        session.show(table(["save", ""], [[option.label, option.hint] for option in options]))
    return answer.option


def _strip_quotes(name: str) -> str:
    return name[1:-1] if len(name) > 2 and name[0] == name[-1] and name[0] in "\"'" else name
