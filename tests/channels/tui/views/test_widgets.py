"""Each widget of a real view, by keyboard and by mouse."""

import pytest

from tests.support.terminal import (
    BACK_TAB,
    BACKSPACE,
    DOWN,
    END,
    ENTER,
    ESCAPE,
    LEFT,
    RIGHT,
    TAB,
    UP,
)

CONTROLS = """
state = State(count=0, on=False, size="small", name="", sent="", notes="")
def view():
    return Column(
        Row(Button("Add", lambda: state.update(count=state.count + 1)),
            Button("Never", lambda: state.update(count=99), disabled=True)),
        Checkbox("Loud", state.on, lambda on: state.update(on=on)),
        Select(["small", "medium", "large"], state.size, lambda v: state.update(size=v), "Size"),
        Input("Name", state.name, lambda text: state.update(name=text),
              lambda text: state.update(sent=text)),
        Input("Notes", state.notes, lambda text: state.update(notes=text), lines=2),
        f"count={state.count} on={state.on}", f"size={state.size}",
        f"name={state.name!r} sent={state.sent!r}", f"notes={state.notes!r}",
    )
"""
TABS = """
def view():
    rows = [{"n": n} for n in range(100)]
    return Tabs({"First": Table(rows), "Second": lambda: "Two", "Third": "Three"})
"""


@pytest.mark.parametrize("width", [40, 200])
async def test_every_control_works_by_keyboard(open_view_app, width):
    async with open_view_app(CONTROLS, width) as screen:
        await screen.press_keys(ENTER, " ", TAB, ENTER, TAB, " ")
        await screen.wait_for_text("count=2 on=True", "[✓] Loud")
        await screen.press_keys(DOWN, RIGHT)
        await screen.wait_for_text("size=medium")
        await screen.press_keys(ENTER, "l", ENTER)
        await screen.wait_for_text("size=large")
        await screen.press_keys(TAB, *"q?ax", BACKSPACE, LEFT, "é", ENTER)
        await screen.wait_for_text("name='q?éa' sent='q?éa'")
        await screen.press_keys(TAB, "a", "\n", "\x1b[200~b\r\nc\x1b[201~")
        await screen.wait_for_text(r"notes='a\nb\nc'")
        await screen.press_keys(*[BACK_TAB] * 3, " ")
        await screen.wait_for_text("on=False")


@pytest.mark.parametrize("width", [40, 200])
async def test_every_control_works_by_mouse_without_layout_shift(open_view_app, width):
    async with open_view_app(CONTROLS, width) as screen:
        labels = ["Add", "Never", "Loud", "Size", "Name", "Notes", "count="]
        positions = [await screen.find_text(label) for label in labels]
        for label in ("Add", "Never", "Loud", "small", "large"):
            await screen.click(label)
        await screen.wait_for_text("count=1 on=True", "size=large")
        await screen.click("Name")
        await screen.wait_for_text("submit")
        await screen.press_keys(*"bd")
        await screen.wait_for_text("name='bd'")
        await screen.click((positions[4][0] + len("Name ▏b"), positions[4][1]))
        await screen.wait_until(
            lambda: screen.lines and screen.emulator.buffer[positions[4][1]][9].reverse
        )
        await screen.press_keys("c")
        await screen.wait_for_text("name='bcd'")
        assert [await screen.find_text(label) for label in labels] == positions


async def test_tabs_switch_and_keep_scroll_position(open_view_app):
    async with open_view_app(TABS) as screen:
        await screen.press_keys(END)
        await screen.wait_for_text("100/100")
        await screen.press_keys("]")
        await screen.wait_for_text("Two")
        await screen.press_keys(RIGHT)
        await screen.wait_for_text("Three")
        await screen.click("First")
        await screen.wait_for_text("100/100", "▌99")


@pytest.mark.parametrize("width", [40, 200])
async def test_display_widgets_render(open_view_app, width):
    source = """
def view():
    return Column(
        Row(Stat("Memory", 2048, format="bytes"), Stat("日本語", "🙂")),
        Progress(0.5, "Half"), Sparkline([0, 4, 8], "Load"), Bars({"big": 10, "tiny": 1}),
        Markdown("**Bold** words\\n\\n```py\\nx = 1\\n```"),
        Code("one\\ntwo", start_line=7, highlight=[8]),
        Diff("--- a/f.py\\n+++ b/f.py\\n@@ -3 +3 @@\\n-old\\n+new\\n"),
        Text("[/x] \\x1b]52;c;ZXZpbA==\\x07"),
        title="All",
    )
"""
    async with open_view_app(source, width, 32) as screen:
        await screen.wait_for_text(
            "All ─", "2.0 KB", "日本語", "50%", "Load ▁", "tiny   1 ▆", "Bold words"
        )
        await screen.wait_for_text("8▸ two", "3 - old", "3 + new", "[/x] ␛]52")
        assert screen.clipboard is None
        assert {screen.emulator.buffer[y][width - 1].data for y in range(1, 31)} == {"│"}
        await screen.click("copy  │")
        await screen.wait_until(lambda: screen.clipboard == "x = 1")


async def test_code_search_finds_matches_and_copy_returns_source(open_view_app):
    source = (
        "def view(): return Code(''.join(f'\\tline{n} = {n}\\n' for n in range(900)), 'python')"
    )
    async with open_view_app(source) as screen:
        await screen.press_keys("/", *"line77", ENTER)
        await screen.wait_for_text("line77 ")
        await screen.press_keys("n")
        await screen.wait_for_text("line770 ")
        await screen.press_keys("y")
        await screen.wait_until(lambda: screen.clipboard)
        assert screen.clipboard == "".join(f"\tline{n} = {n}\n" for n in range(900))


async def test_log_follows_end_until_scrolled_up(open_view_app, repo):
    def write_log(count):
        (repo / "app.log").write_text("".join(f"entry {n}.\n" for n in range(count)))

    write_log(100)
    source = """
def view():
    lines = file("app.log", tail=80).rows
    return Column(f"last: {lines[-1]}", Log(lines))
"""
    async with open_view_app(source) as screen:
        await screen.scroll_wheel("entry 90.", -5)
        await screen.wait_for_text("entry 65.", "follow")
        position = await screen.find_text("entry 70.")
        write_log(120)
        await screen.wait_for_text("last: entry 119.")
        assert await screen.find_text("entry 70.") == position
        await screen.press_keys(END)
        await screen.wait_for_text("│ entry 119.")


async def test_long_content_scrolls_to_keep_focus_visible(open_view_app):
    source = """
def view():
    return Column([Checkbox(f"step {n}.", False) for n in range(60)], Table([{"a": "far"}]))
"""
    async with open_view_app(source, 40, 12) as screen:
        await screen.press_keys(" ")
        await screen.wait_for_text("[✓] step 0.")
        await screen.press_keys(*[DOWN] * 20, UP, " ")
        await screen.wait_for_text("[✓] step 19.")
        screen.drag_mouse((39, 3), (39, 10))
        await screen.wait_for_text("far")
        await screen.scroll_wheel("far", -30)
        await screen.wait_for_text("step 0.")


async def test_row_wraps_when_terminal_narrows(open_view_app):
    source = "def view(): return Row(Table([{'left': 'x' * 30}]), Diff('+right'))"
    async with open_view_app(source, 200) as screen:
        assert (await screen.find_text("left"))[1] == (await screen.find_text("right"))[1]
        screen.resize(40, 24)
        await screen.wait_for_text("│ + right", "x" * 30)


async def test_key_help_opens_and_hints_are_clickable(open_view_app):
    async with open_view_app(TABS) as screen:
        await screen.click("? keys")
        await screen.wait_for_text("Next widget")
        await screen.press_keys(ESCAPE)
        await screen.wait_for_text(without=["Next widget"])
        await screen.click("q quit")
        await screen.wait_until(screen.app_task.done)
