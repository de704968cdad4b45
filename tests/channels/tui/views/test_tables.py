"""Live tables, whose rows are held by the view's program."""

from pliant.protocol.requests.views import ViewInput
from tests.support.terminal import DOWN, END, ENTER, ESCAPE, HOME, LEFT, PAGE_DOWN, RIGHT

TABLE = """
state = State(said="nothing")
rows = [{"n": n, "name": f"item-{n * 7 % COUNT}."} for n in range(COUNT)]
def saying(verb):
    return lambda row: state.update(said=f"{verb} {row['n']}")
def view():
    actions = {verb: saying(verb.lower()) for verb in ("Archive", "Forward", "Postpone", "Delete")}
    return Column(f"said {state.said}!", Table(rows, on_select=saying("open"), actions=actions))
"""


def build_table_source(count):
    return TABLE.replace("COUNT", str(count))


async def test_large_table_scrolls_sorts_and_searches_with_bounded_window(
    open_view_app, workbench, monkeypatch
):
    sizes, request = [], workbench.request

    async def record_window_size(view_request):
        reply = await request(view_request)
        if isinstance(view_request, ViewInput):
            sizes.append(len(reply.root.children[1].rows))
        return reply

    monkeypatch.setattr(workbench, "request", record_window_size)
    async with open_view_app(build_table_source(100_000)) as screen:
        await screen.press_keys(END, ENTER)
        await screen.wait_for_text("100,000/100,000", "said open 99999!")
        await screen.press_keys(HOME, PAGE_DOWN, DOWN, "2")
        await screen.wait_for_text("said forward 19!")
        await screen.press_keys("s")
        await screen.wait_for_text("▼n", "▌99999")
        await screen.press_keys("S")
        await screen.wait_for_text("▲n", "▌    0")
        await screen.press_keys("/", *"item-777.", ENTER)
        await screen.wait_for_text("1/1 ", "111  item-777.")
        await screen.press_keys(ESCAPE)
        await screen.wait_for_text("1/100,000")
        screen.drag_mouse((77, 5), (77, 21))
        await screen.wait_for_text("99999")
    assert max(sizes) < 200


async def test_mouse_sorts_selects_and_runs_actions_at_40_columns(open_view_app):
    async with open_view_app(build_table_source(50), 40) as screen:
        await screen.click("name")
        await screen.wait_for_text("name▲", without=["item-7."])
        await screen.click("item-14.")
        await screen.wait_for_text("said open 2!")
        await screen.click("Delete")
        await screen.wait_for_text("said delete 2!")
        await screen.click("Archive")
        await screen.wait_for_text("said archive 2!")


async def test_action_does_not_apply_to_hidden_row(open_view_app):
    async with open_view_app(build_table_source(500)) as screen:
        await screen.scroll_wheel("item-7.", 10)
        await screen.wait_for_text(without=["item-0."])
        await screen.press_keys("4")
        await screen.wait_for_text("item-0.")
        await screen.press_keys(DOWN, "i")
        await screen.wait_for_text("name  item-7.", "said nothing!")


async def test_clicked_row_keeps_position_when_details_open(open_view_app):
    source = """
state = State(row=None)
def view():
    rows = [{"name": f"row {n}."} for n in range(100)]
    return Column(Table(rows, on_select=lambda row: state.update(row=row)),
                  state.row and Code("details\\n" * 50))
"""
    async with open_view_app(source, 80, 30) as screen:
        position = await screen.find_text("row 20.")
        await screen.click(position)
        await screen.wait_for_text("details")
        assert await screen.find_text("row 20.") == position


async def test_cursor_tracks_row_when_data_changes(open_view_app, repo):
    (repo / "names").write_text("b\nc\nd\n")
    source = "def view(): return Table(file('names', parse=lambda line: {'name': line}).rows)"
    async with open_view_app(source) as screen:
        await screen.press_keys(DOWN)
        await screen.wait_for_text("▌c", "2/3")
        (repo / "names").write_text("a\nb\nc\nd\n")
        await screen.wait_for_text("▌c", "3/4")


async def test_copy_keys_copy_row_and_entire_table(open_view_app):
    async with open_view_app(build_table_source(1200)) as screen:
        await screen.press_keys(DOWN, "y")
        await screen.wait_until(lambda: screen.clipboard == "1\titem-7.")
        await screen.press_keys("Y")
        await screen.wait_for_text("Copied 1,200 rows", "item-7.")
        lines = screen.clipboard.split("\n")
        assert (lines[0], lines[-1], len(lines)) == ("n\tname", "1199\titem-1193.", 1201)


async def test_overflowing_columns_scroll_and_paths_keep_file_name(open_view_app):
    source = """
def view():
    return Table([{"path": "src/" * 20 + "main.py", **{c * 9: 123456789 for c in "abcd"}}])
"""
    async with open_view_app(source, 40) as screen:
        await screen.wait_for_text("/main.py", "›", without=["ddd"])
        await screen.press_keys(*[RIGHT] * 5)
        await screen.wait_for_text("ddddddddd", "‹", without=["›"])
        await screen.press_keys(*[LEFT] * 5)
        await screen.wait_for_text("/main.py")
