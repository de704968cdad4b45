"""Rendering never raises or exceeds its bounds, for any widgets, size and input."""

from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from pliant.channels.tui.render.palette import get_default_palette
from pliant.channels.tui.widgets.components.component import RenderContext
from pliant.channels.tui.widgets.components.diff import parse_diff
from pliant.channels.tui.widgets.components.reconciler import Reconciler
from pliant.channels.tui.widgets.components.static_render import render_widget_strips
from pliant.channels.tui.widgets.components.viewport import ComponentViewport
from pliant.protocol import widgets as w

FRAGMENTS = [
    "a",
    "word ",
    "x" * 50,
    "日本",
    "e\u0301",
    "👩‍💻",
    "\t",
    "\n",
    "\r",
    "\x1b[2J",
    "[/x]",
    "a/b",
]
FRAGMENTS += ["\n+", "\n-", "\n@@ -1,2 +1,2 @@", "\n--- a\n+++ b\n", "\n```\n", "\n" * 12]
KEYS = ["enter", "escape", "up", "down", "left", "right", "home", "end", "pagedown", "backspace"]
KEYS += [*" /nNsSiy1[]a", "ctrl+j"]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=5).map(lambda fragments: "".join(fragments))
labels, numbers, small_integers = st.lists(texts, max_size=3), st.floats(), st.integers(0, 3)
columns = st.builds(w.TableColumn, texts, st.booleans(), st.sampled_from([0, 3, 200]))
rows = st.lists(st.builds(w.TableRow, labels, key=texts), max_size=9)
leaves = st.one_of(
    *(st.builds(kind, texts) for kind in (w.Text, w.Markdown, w.Diff, w.Log, w.Button)),
    st.builds(
        w.Code, texts, st.just("python"), small_integers, st.lists(small_integers, max_size=2)
    ),
    st.builds(w.Stat, texts, texts),
    st.builds(w.Progress, numbers, texts),
    st.builds(w.Bars, st.lists(st.builds(w.Bar, texts, numbers, texts), max_size=3)),
    st.builds(w.Sparkline, st.lists(numbers, max_size=4), texts),
    st.builds(w.Checkbox, texts, st.booleans()),
    st.builds(w.Select, labels, st.none() | small_integers, texts),
    st.builds(w.Input, texts, texts, small_integers),
    st.builds(w.Table, st.lists(columns, max_size=4), rows, actions=labels),
)
widgets = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.builds(w.Column, st.lists(inner, max_size=4), texts),
        st.builds(w.Row, st.lists(inner, max_size=4)),
        st.builds(w.Tabs, labels, small_integers, st.none() | inner),
    ),
    max_leaves=8,
)
sizes = st.tuples(st.sampled_from([4, 9, 16, 36, 76, 196]), st.sampled_from([1, 3, 8, 30]))
points = st.tuples(st.sampled_from(["click", "wheel"]), st.integers(-2, 40), st.integers(-1, 9))
steps = st.lists(st.sampled_from([*KEYS, "tab"]) | points | sizes | widgets, max_size=15)


class LiveContext(RenderContext):
    is_live = True


def assert_within_width(lines, width):
    for line in lines:
        assert cell_len(line.text) <= width
        assert not any(character < " " for character in line.text)


@settings(max_examples=150)
@given(widgets, sizes, steps)
def test_live_viewport_renders_within_bounds(root, size, steps):
    viewport = ComponentViewport(context := LiveContext(get_default_palette()))
    reconciler, context.has_focus = Reconciler(context), True
    for step in [root, *steps]:
        match step:
            case "tab":
                viewport.step_focus(1, wrap=True)
            case str():
                viewport.handle_key(step)
            case ("click", x, y):
                viewport.handle_mouse_down(x, y)
            case ("wheel", x, y):
                viewport.handle_wheel(x, y, 3)
            case tuple():
                size = step
            case _:
                viewport.set_root(reconciler.reconcile(step))
        lines = viewport.render_lines(*size)
        assert len(lines) == size[1]
        assert_within_width(lines, size[0])


@given(widgets, sizes)
def test_static_widget_renders_within_width(root, size):
    assert_within_width(render_widget_strips(root, size[0], get_default_palette()), size[0])


@given(st.text("ab -@+\\日", min_size=1, max_size=300), st.sampled_from([w.Code, w.Log, w.Diff]))
def test_static_render_preserves_every_character(text, kind):
    rendered = "".join(
        line.text for line in render_widget_strips(kind(text), 20, get_default_palette())
    )
    assert rendered.replace(" ", "") == text.replace(" ", "")


def test_parse_diff_keeps_header_like_lines_in_hunk():
    lines = parse_diff("--- a/q.sql\n+++ b/q.sql\n@@ -1 +1 @@\n--- old\n+++ new\n")
    assert [(line.kind, line.text) for line in lines[2:]] == [("-", "-- old"), ("+", "++ new")]


def test_parse_diff_shows_line_ending_changes():
    assert [line.text for line in parse_diff("@@ -1 +1 @@\n-a\r\n+a\n")[1:]] == ["a␍", "a"]
