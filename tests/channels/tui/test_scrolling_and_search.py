"""Tests of the transcript in the running TUI: scrolling, copying, expanding and searching."""

import threading

from pliant.testing import call, calls, say

CODE = "def long():\n\treturn '" + "wide text " * 12 + "'\n\n# 終わり\nlast = 1"


def test_scroll_position_is_kept_while_output_arrives(screen, model):
    release = threading.Event()
    first_reply = "\n\n".join(f"Paragraph {number}." for number in range(80))
    model.script(say(first_reply).held(release), say("More.\n\n" * 50 + "The end."))
    screen.submit_line("go")
    screen.wait_for_text("Paragraph 79.")
    screen.submit_line("and more")
    screen.wait_for_text("steering: and more")
    screen.press_keys("pageup", "pageup")
    screen.wait_for_text("follows the end", without="Paragraph 65.")
    lines_before, output_length = screen.lines[:15], len(screen.output)
    release.set()
    screen.wait_until(lambda: len(model.requests) == 2)
    screen.wait_for_text(without="esc cancels")
    assert [line[:70] for line in screen.lines[:15]] == [line[:70] for line in lines_before]
    assert b"The end." not in screen.output[output_length:]
    screen.press_keys("ctrl+end")
    screen.wait_for_text("The end.")
    screen.type_text("\x1b[<64;5;5M" * 200)
    screen.wait_for_text("Paragraph 0.")


def test_copied_code_equals_its_source(screen, model):
    model.script(say(f"Here:\n```python\n{CODE}\n```"))
    screen.submit_line("go")
    screen.wait_for_text("last = 1", without="esc cancels")
    (_, top), (_, bottom) = screen.find_text("def long"), screen.find_text("last = 1")
    screen.drag_mouse((0, top), (70, bottom))
    screen.wait_for_text("Copied 5 lines")
    assert screen.clipboard == CODE
    screen.click("Here")
    screen.click("Here")
    screen.wait_until(lambda: screen.clipboard == "Here")
    screen.click("copy")
    screen.wait_until(lambda: screen.clipboard == CODE)
    screen.submit_line("/copy")
    screen.wait_until(lambda: screen.clipboard.startswith("Here:\n```python"))


def test_entries_are_searchable_expandable_and_show_live_output(screen, model):
    slow_call = call("bash", command="echo live-$((6*7)); sleep 60")
    filler = say("Filler.\n\n" * 30)
    model.script(
        call("read", path="calc.py").thinking("A plan\nA hidden thought"), filler, slow_call
    )
    screen.submit_line("read")
    screen.wait_for_text("Filler.", without="esc cancels")
    screen.press_keys("ctrl+f")
    screen.type_text("RETURN A")
    screen.wait_for_text("return a - b", "✓ read calc.py")
    screen.type_text("zz")
    screen.wait_for_text("no match")
    screen.press_keys("escape", "ctrl+home")
    screen.click("A plan")
    screen.wait_for_text("A hidden thought")
    screen.submit_line("wait")
    screen.wait_for_text("│ live-42", "Running bash")
    screen.press_keys("escape")
    screen.wait_for_text("⊘ bash", "Cancelled.")


def test_incremental_repaint_equals_full_repaint(screen, model):
    sections = (
        f"## Part {number}\n\nText {number}.\n\n```sh\necho {number}\n```\n\n- item\n- item"
        for number in range(12)
    )
    model.script(say("\n\n".join(sections) + "\n\nThe end.").paced(0.01, 12))
    screen.submit_line("go")
    screen.wait_for_text("The end.", "ctrl+k", without="esc cancels")
    screen.type_text("x")
    screen.wait_for_text("❯ x")
    streamed_text = screen.text
    screen.emulator.erase_in_display(2)
    screen.press_keys("ctrl+l")
    screen.wait_until(lambda: screen.text == streamed_text)


def test_expanded_tool_call_shows_whole_command(screen, model):
    model.script(call("bash", command="set -e\n: the second line"), say("Ran."))
    screen.submit_line("run")
    screen.wait_for_text("bash set -e…", "Ran.", without="the second line")
    screen.press_keys("ctrl+o")
    screen.wait_for_text(": the second line")


def test_accepting_in_review_adds_notice_to_transcript(screen, model):
    writes = [call("write", path=name, content="hi\n") for name in ("a.txt", "b.txt")]
    model.script(*writes, say("Written."))
    screen.submit_line("write")
    screen.wait_for_text("ctrl+r review")
    screen.press_keys("ctrl+r")
    screen.wait_for_text("accept file")
    screen.type_text("a")
    screen.wait_for_text("Accepted a.txt")
    screen.press_keys("escape")
    screen.wait_for_text("Written.", "✓ Accepted a.txt")


def test_calls_wait_for_approval_and_clicks_stay_ordered_with_keys(screen, model):
    full_access_call = call("bash", command="set -e\necho second-line", access="full")
    model.script(calls(full_access_call, call("read", path="calc.py")), say("Ran."))
    screen.submit_line("go")
    screen.wait_for_text("? bash set -e…", "needs your answer", "· read", "enter confirm")
    screen.press_keys("enter")
    screen.wait_for_text("Ran.", without="esc cancels")
    screen.click("✓ bash")
    screen.wait_for_text("│ echo second-line")
    screen.type_text("ac")
    x, y = screen.find_text("❯ ac")
    screen.type_text(f"\x1b[<0;{x + 4};{y + 1}M\x1b[<0;{x + 4};{y + 1}mb")
    screen.wait_for_text("❯ abc")


def test_keyboard_selects_and_expands_one_tool_call(screen, model):
    commands = [call("bash", command=f"echo $(({number} * 111))") for number in (2, 3)]
    model.script(calls(*commands), say("Done."))
    screen.submit_line("go")
    screen.wait_for_text("Done.", without="esc cancels")
    screen.press_keys("shift+up", "shift+up", "ctrl+o")
    screen.wait_for_text("❯✓ bash echo $((2", "│ 222", without="333")
    screen.press_keys("enter", "shift+down", "enter")
    screen.wait_for_text("❯✓ bash echo $((3", "│ 333", without="222")
    screen.type_text("\x1b\x0f")  # Esc and Ctrl+O, in one read.
    screen.wait_for_text("│ 222", "│ 333", without="❯✓")
