"""Resolves the text of `/do` to an input event, for channels with no pointer and no focus."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from pliant.protocol import widgets as w
from pliant.protocol.errors import Invalid
from pliant.protocol.requests.views import ViewInput

PAGE_ROWS = 100
EventBuilder: TypeAlias = Callable[[str], ViewInput]  # Takes the text after the control's name.


def resolve_input_event(root: w.Widget | None, words: str) -> ViewInput:
    """Returns the event for the control in `root` whose name is the longest prefix of `words`.

    `NAME #2` selects the second control with that name.
    """
    words = words.strip()
    controls = [
        (name.strip(), build_event) for name, build_event in _list_controls(root) if name.strip()
    ]
    for transform in (str, _strip_decoration):
        named = [(transform(name), build_event) for name, build_event in controls]
        folded_words = f"{words.casefold()} "
        matches = [
            control
            for control in named
            if control[0] and folded_words.startswith(f"{control[0].casefold()} ")
        ]
        if matches:
            longest = max(len(name) for name, _ in matches)
            return _build_unique_event(
                [build_event for name, build_event in matches if len(name) == longest],
                words,
                longest,
            )
    control_names = ", ".join(dict.fromkeys(name for name, _ in controls)) or "none"
    raise Invalid(f"No control is called {words}. The controls are: {control_names}.")


def _strip_decoration(name: str) -> str:
    """Returns `name` without the arrows, counts and colons that are awkward to type."""
    label = name.partition(" (")[0]
    return label.strip("".join(character for character in label if not character.isalnum()))


def _build_unique_event(builders: list[EventBuilder], words: str, length: int) -> ViewInput:
    name, argument = words[:length], words[length:].strip()
    number, _, remainder = argument.partition(" ")
    if len(builders) > 1 and number in (f"#{index}" for index in range(1, len(builders) + 1)):
        return builders[int(number[1:]) - 1](remainder.strip())
    results, errors = [], []
    for build_event in builders:
        try:
            results.append(build_event(argument))
        except Invalid as error:
            errors.append(error)
    if len(results) > 1:
        raise Invalid(
            f"{len(builders)} controls are called {name}. Say which: /do {name} #1 {argument}"
        )
    if not results:
        raise errors[0]
    return results[0]


def _list_controls(root: w.Widget | None) -> Iterator[tuple[str, EventBuilder]]:
    for widget in w.walk_widgets(root):
        match widget:
            case w.Button():
                yield widget.label, partial(_press_button, widget)
            case w.Checkbox():
                yield widget.label, partial(_toggle_checkbox, widget)
            case w.Select():
                yield widget.label or "Choose", partial(_choose_option, widget)
            case w.Input():
                yield widget.label or "Input", partial(_submit_input, widget)
            case w.Tabs():
                for index, label in enumerate(widget.labels):
                    yield label, partial(_open_tab, widget, index)
            case w.Table():
                for index, label in enumerate(widget.actions):
                    yield label, partial(_act_on_row, widget, index)
                yield "select", partial(_act_on_row, widget, None)
                yield "sort", partial(_sort_table, widget)
                yield "search", partial(_search_table, widget)
                yield "page", partial(_go_to_page, widget)


def _bind_widget(widget: w.Widget) -> partial[ViewInput]:
    return partial(ViewInput, "", "", widget.id)


def _press_button(button: w.Button, argument: str) -> ViewInput:
    if button.disabled or argument:
        raise Invalid(f"{button.label} {'is disabled' if button.disabled else 'takes no value'}.")
    return _bind_widget(button)("press")


def _toggle_checkbox(checkbox: w.Checkbox, argument: str) -> ViewInput:
    values = {"": not checkbox.checked, "on": True, "off": False}
    if argument.lower() not in values:
        raise Invalid(f"{checkbox.label} takes on, off or nothing.")
    return _bind_widget(checkbox)("change", checked=values[argument.lower()])


def _choose_option(select: w.Select, argument: str) -> ViewInput:
    index = _find_unique_match([[option] for option in select.options], argument, "option")
    return _bind_widget(select)("change", index=index)


def _submit_input(field: w.Input, argument: str) -> ViewInput:
    return _bind_widget(field)("submit", text=argument)


def _open_tab(tabs: w.Tabs, index: int, argument: str) -> ViewInput:
    if argument:
        raise Invalid("A tab takes no value.")
    return _bind_widget(tabs)("tab", index=index)


def _act_on_row(table: w.Table, action: int | None, argument: str) -> ViewInput:
    key = table.rows[
        _find_unique_match([row.cells for row in table.rows], argument, "row in sight")
    ].key
    return _bind_widget(table)("select" if action is None else "action", row=key, index=action or 0)


def _sort_table(table: w.Table, argument: str) -> ViewInput:
    names = [column.name for column in table.columns]
    name = names[
        _find_unique_match([[name] for name in names], argument.removeprefix("-"), "column")
    ]
    return _bind_widget(table)("sort", text="-" * argument.startswith("-") + name)


def _search_table(table: w.Table, argument: str) -> ViewInput:
    return _bind_widget(table)("search", text=argument)


def _go_to_page(table: w.Table, argument: str) -> ViewInput:
    page_count = max(-(-(table.total or 0) // PAGE_ROWS), 1)
    if not (argument.isdecimal() and len(argument) < 12 and 1 <= int(argument) <= page_count):
        raise Invalid(f"Give a page from 1 to {page_count:,}.")
    return _bind_widget(table)("window", index=(int(argument) - 1) * PAGE_ROWS, count=PAGE_ROWS)


def _find_unique_match(candidates: list[list[str]], query: str, noun: str) -> int:
    """Returns the index of the one candidate with a cell that equals, or else contains, `query`.

    An ambiguous query raises `Invalid`, because the action may be destructive.
    """
    text = query.casefold()
    folded = [[cell.casefold() for cell in cells] for cells in candidates]
    matches = [index for index, cells in enumerate(folded) if text in cells]
    matches = matches or [
        index for index, cells in enumerate(folded) if any(text in cell for cell in cells)
    ]
    if not query:
        raise Invalid(f"Say which {noun}.")
    if len(matches) != 1:
        raise Invalid(f"{'More than one' if matches else 'No'} {noun} matches {query}.")
    return matches[0]
