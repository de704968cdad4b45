"""Widgets, by the events that a channel sends and by `/do`."""

import pytest

from pliant.protocol import widgets as w

FORM = """
state = State(count=0, loud=False, size="small", name="", sent=[])

def view():
    return Column(
        f"{state.count} {state.loud} {state.size} {state.name} {state.sent}",
        Button("Add one", lambda: state.update(count=state.count + 1)),
        Button("Add", lambda: state.update(count=100), disabled=True),
        Checkbox("Loud", state.loud, lambda on: state.update(loud=on)),
        Select(["small", "large"], state.size, lambda size: state.update(size=size), "Size"),
        Input("Name:", state.name, lambda text: state.update(name=text), state.sent.append),
        Tabs({"First": "one", "→ Second (2)": lambda: Input("Note")}),
    )
"""
PEOPLE = """
state = State(chosen=None)
rows = [
    {"name": "bo", "size": 2048, "_id": 1},
    {"name": "Al", "size": None, "_id": 2},
    {"name": "cy", "size": 300, "_id": 3},
    {"name": "Bob", "size": 10_000, "_id": 4},
]

def view():
    return Column(
        f"chosen {state.chosen}",
        Table(rows, format={"size": "bytes"}, tone=lambda row: None if row["size"] else "dim",
              on_select=lambda row: state.update(chosen=row["_id"]), actions={"Drop": rows.remove}),
    )
"""


async def test_every_widget_renders_as_plain_text(viewer):
    await viewer.mount("""
def view():
    return Column(
        Row("plain", None, False, 0, "", [[Text("nested", tone="ok")]],
            Stat("Size", 1536, format="bytes")),
        Markdown("# Head"), Code("x = 1", "python"), Diff("+new"), Log(["a", "b"]),
        Progress(0.25, "Done"), Bars({"x": 10, "y": 5}, "duration"), Sparkline([1, 2, 3], "Rise"),
        Table([], empty="Nobody"), title="All",
    )
""")
    assert viewer.text.splitlines() == [
        "== All ==",
        "plain   nested   Size: 1.5 KB",
        *("# Head", "x = 1", "+new", "a", "b", "Done 25%"),
        "x  10s  " + "#" * 20,
        "y   5s  " + "#" * 10,
        "Rise ▁▅█",
        "Nobody",
    ]


async def test_controls_pass_new_value_to_handlers(viewer):
    await viewer.mount(FORM)
    ids = [widget.id for widget in w.walk_widgets(viewer.frame.root)]
    for button in viewer.find_all(w.Button):
        await viewer.send_input(button, "press")
    await viewer.send_input(viewer.find_first(w.Checkbox), "change", checked=True)
    await viewer.send_input(viewer.find_first(w.Select), "change", index=1)
    await viewer.send_input(viewer.find_first(w.Input), "change", text="Jo")
    assert viewer.text.startswith("1 True large Jo []")
    await viewer.send_input(viewer.find_first(w.Input), "submit", text="Joy")
    assert viewer.text.startswith("1 True large Joy ['Joy']")
    assert [widget.id for widget in w.walk_widgets(viewer.frame.root)] == ids


async def test_do_command_activates_controls_by_name(viewer):
    await viewer.mount(FORM)
    for words in ("add ONE", "loud", "size lar", "name Jo March", "second", "note hello"):
        output_text = await viewer.run_do(words)
    assert output_text.startswith("1 True large Jo March ['Jo March']")
    assert "Note: [hello]" in output_text
    assert await viewer.run_do("add") == "Add is disabled."
    assert await viewer.run_do("size huge") == "No option matches huge."
    assert "The controls are: Add one, Add, Loud" in await viewer.run_do("jump")


async def test_table_sorts_and_searches_without_handlers(viewer):
    await viewer.mount(PEOPLE)
    assert viewer.get_column("size") == ["2.0 KB", "", "300 B", "9.8 KB"]
    assert [row.tone for row in viewer.find_first(w.Table).rows] == [None, "dim", None, None]
    await viewer.run_do("sort -size")
    assert viewer.get_column("name") == ["Bob", "bo", "cy", "Al"]
    await viewer.run_do("sort name")
    assert viewer.get_column("name") == ["Al", "bo", "Bob", "cy"]
    await viewer.run_do("search BO kb")
    assert viewer.get_column("name") == ["bo", "Bob"]


async def test_row_action_targets_displayed_row_and_rejects_ambiguity(viewer):
    await viewer.mount(PEOPLE)
    table = viewer.find_first(w.Table)
    await viewer.run_do("sort -name")
    await viewer.send_input(table, "select", row=table.rows[1].key)
    assert viewer.text.startswith("chosen 2")
    assert await viewer.run_do("drop KB") == "More than one row in sight matches KB."
    await viewer.run_do("drop bo")
    assert viewer.get_column("name") == ["cy", "Bob", "Al"]


async def test_large_table_sends_only_window_and_parses_once(viewer):
    await viewer.mount("""
state = State(presses=0)
def row(line):
    sys.parsed = getattr(sys, "parsed", 0) + 1
    return {"n": int(line), "word": f"w{int(line) % 1000}"}
def view():
    numbers = sh("seq 100000", parse=row)
    return Column(Table(numbers.rows, sort="-n"), f"parsed {sys.parsed}",
                  Button("Press", lambda: state.update(presses=state.presses + 1)))
""")
    table = viewer.find_first(w.Table)
    assert (table.total, len(table.rows)) == (100_000, 100)
    await viewer.send_input(table, "window", index=99_998, count=50)
    assert viewer.get_column("n") == ["2", "1"]
    await viewer.run_do("search w999")
    assert (viewer.find_first(w.Table).total, viewer.get_column("n")[0]) == (100, "99999")
    assert "parsed 100000" in await viewer.run_do("press")


async def test_loader_accepts_aliases_fences_and_missing_imports(viewer):
    report = await viewer.mount("""```python
    from pliant import *
    state = State(n=0)
    def view():
        top = Counter(Path(name).suffix for name in sh("git ls-files"))
        return VStack(
            Text(json.dumps(top[".py"]), color="red", padding=2),
            Button("Up", on_click=lambda event: state.update(n=state.n + 1)),
            Progress(40), Table(["k", "v"], [("n", state.n)]),
        )
```""")
    assert "Text() has no padding=; it was ignored." in report
    assert viewer.find_first(w.Text).tone == "error"
    assert await viewer.run_do("up") == "2\n[Up]\n40%\nk  v\nn  1"


async def test_control_characters_in_data_are_escaped(viewer):
    await viewer.mount(r"""
def view():
    raw = sh(r"printf 'a\033]52;c;eA==\007\377'")
    return Column(raw.text, Table([{"x": raw.text + "\ud800"}]))
""")
    assert viewer.text.count("a␛]52;c;eA==␇\ufffd") == 2


@pytest.mark.parametrize(
    ("values", "ascending", "descending"),
    [
        ("3.0, math.nan, 1.0, 2.0", "1.0 2.0 3.0 nan", "3.0 2.0 1.0 nan"),
        ("10, 'n/a', None, 9, '100'", "9 10 100 n/a ", "100 10 9 n/a "),
        ("'10', 'Z', '9', 'a'", "9 10 a Z", "10 9 Z a"),
        ("2**60 + 1, None, 2**60", f"{2**60} {2**60 + 1} ", f"{2**60 + 1} {2**60} "),
        ("37.7749, 1 / 3, 37.7741", "0.33 37.7741 37.7749", "37.7749 37.7741 0.33"),
    ],
)
async def test_mixed_column_sorts_numbers_before_text(viewer, values, ascending, descending):
    await viewer.mount(f"def view(): return Table([dict(v=v) for v in ({values})], sort='v')")
    assert " ".join(viewer.get_column("v")) == ascending
    await viewer.run_do("sort -v")
    assert " ".join(viewer.get_column("v")) == descending


async def test_extreme_numbers_do_not_break_charts_or_code(viewer):
    figures = "Sparkline([5, None, 6, 1e308]), Bars({'a': 1e308}), Code('x', start_line=-3)"
    await viewer.mount(f"def view(): return Column({figures})")
    assert viewer.find_first(w.Sparkline).numbers[:2] == [5, 6]
    assert viewer.find_first(w.Code).start_line == 1


COUNTERS = """
a, b = State(n=1), State(n=2)
state = State(added=[])

def counter(name, start):
    own = State(n=start)
    return Button(f"{name} {own.n}", lambda: own.update(n=own.n + 1))

def view():
    add = lambda: state.added.append(State(n=len(state.added)))
    return Row(a.n, b.n, counter("x", 3), counter("y", 7), Button("Add", add),
               str([each.n for each in state.added]))
"""


async def test_each_state_instance_has_separate_fields(viewer):
    await viewer.mount(COUNTERS)
    for words in ("y 7", "add", "add", "y 8"):
        await viewer.run_do(words)
    assert viewer.text == "1   2   [x 3]   [y 9]   [Add]   [0, 1]"


async def test_select_with_tuple_value_passes_tuples(viewer):
    await viewer.mount(
        "state = State(size=(80, 24))\n"
        "def view():\n"
        "    choose = lambda size: state.update(size=size)\n"
        "    return Row(str(state.size), Select([(80, 24), (99, 50)], state.size, choose, 'Size'))"
    )
    assert (await viewer.run_do("size 99, 50")).startswith("(99, 50)")
