"""Any reply from a guest is either rejected or safe to render."""

import json
import random
from contextlib import suppress

import msgspec
import pytest

from pliant.channels.tui.render.palette import get_default_palette
from pliant.channels.tui.widgets.components.static_render import render_widget_strips
from pliant.formatting.plain_text import render_plain_text
from pliant.protocol import widgets as w
from pliant.views.ipc import GuestProtocolError, decode_reply
from pliant.views.outline import format_outline

ALL_WIDGETS_VIEW = """
def view():
    return Column(
        Row(Text("t", "ok"), Stat("s", 1), Button("b"), Checkbox("c"), Select(["x", "y"], "x")),
        Markdown("m"), Code("c", "python", 1, [1]), Diff("+d"), Log("l"), Progress(0.5, "p"),
        Bars({"a": 1, "b": 2}), Sparkline([1, 2]), Input("i", "v"),
        Tabs({"t": Table([{"a": n, "b": "x" * n} for n in range(300)], actions={"go": print})}),
        title="all",
    )
"""
EDGE_VALUES = [
    None,
    True,
    -1,
    0,
    2,
    10**6,
    2**63,
    10**40,
    1e308,
    -1e308,
    1e-320,
    0.5,
    [],
    {},
    [[]],
    [0],
]
EDGE_VALUES += ["", "\x1b[2J", "[/x]", "日本\n\t", "x" * 3000, "table", "row", {"type": "text"}]


def walk_entries(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from walk_entries(child)


async def test_mutated_frame_is_rejected_or_rendered_safely(viewer):
    await viewer.mount(ALL_WIDGETS_VIEW)
    await viewer.send_input(viewer.find_first(w.Table), "window", count=2)
    valid_reply = msgspec.json.encode({"number": 1, "root": viewer.frame.root})
    rng, rendered_count = random.Random(4), 0
    for _ in range(600):
        reply = json.loads(valid_reply)
        parent, key = rng.choice(list(walk_entries(reply)))
        parent[key] = rng.choice(EDGE_VALUES)
        data = json.dumps(reply).encode()
        with suppress(GuestProtocolError):
            if root := decode_reply(data[: rng.choice([None] * 9 + [300])]).root:
                assert "\x1b" not in render_plain_text(root) + format_outline(root)
                render_widget_strips(root, rng.choice([20, 40, 200]), get_default_palette())
                rendered_count += 1
    assert 50 < rendered_count < 550


@pytest.mark.parametrize("depth", [41, 100_000])
def test_deeply_nested_frame_is_rejected(depth):
    opening = "".join(f'{{"type":"row","id":"{n}","children":[' for n in range(depth))
    with pytest.raises(GuestProtocolError):
        decode_reply(f'{{"number":1,"root":{opening}{"]}" * depth}}}'.encode())


async def test_random_input_events_cause_no_error(viewer):
    await viewer.mount(ALL_WIDGETS_VIEW)
    rng = random.Random(4)
    kinds = ["press", "change", "submit", "tab", "window", "sort", "search", "select", "action"]
    controls = viewer.find_all(w.Button | w.Checkbox | w.Select | w.Input | w.Tabs)
    table = viewer.find_first(w.Table)
    for _ in range(300):
        frame = await viewer.send_input(
            rng.choice([*controls, table, table, table]),
            rng.choice(kinds),
            text=rng.choice(["", "-", "a", "-b", "%s", "\0", " x  1 ", "日"]),
            index=rng.choice([-1, 0, 1, 299, 10**15]),
            count=rng.choice([-1, 0, 7, 10**15]),
            row=rng.choice(["", "gone", table.rows[3].key]),
        )
        assert frame.error == ""
