"""The log grows linearly with a session's writes and turns."""

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from pliant.protocol.draft_paths import apply_draft_event, create_draft_event
from pliant.protocol.events import DraftChanged, TurnFinished
from pliant.protocol.requests.sessions import ListSessions
from pliant.protocol.state import fold_events
from pliant.store.event_codec import decode_events, encode_events
from pliant.testing import call, calls, say


def get_stored_bytes(workbench):
    return workbench.database.query("SELECT sum(length(body)) FROM events")[0][0]


async def test_stored_bytes_per_turn_are_constant(workbench, chat, model):
    turn_sizes, paths = [], []
    for turn in range(6):
        new_paths = [f"generated/module_{turn}_{index:02}.py" for index in range(30)]
        paths += new_paths
        writes = [call("write", path=path, content="x") for path in new_paths]
        model.script(calls(*writes), say("Ok."))
        size_before = get_stored_bytes(workbench)
        assert (await chat.send("Write")).result.changes == paths
        turn_sizes.append(get_stored_bytes(workbench) - size_before)
    assert turn_sizes[-1] < turn_sizes[2] * 1.05
    assert workbench.event_log.read(chat.id) == workbench.sessions.get(chat.id).events.history
    assert fold_events(workbench.event_log.read(chat.id)).draft == chat.state.draft == paths
    await chat.send(f"/reject {paths[0]}")
    assert chat.state.draft == paths[1:]
    assert (await workbench.request(ListSessions()))[0].draft == len(paths) - 1


PATHS = st.sets(st.integers(0, 119)).map(lambda numbers: {f"{number}.py" for number in numbers})


@given(st.lists(st.tuples(PATHS, PATHS, PATHS), max_size=8))
def test_stored_events_reproduce_the_pending_paths(steps):
    expected = {f"{number}.py" for number in range(52)}
    current = sorted(expected)
    events = [DraftChanged(sorted(expected))]
    for examined, pending, written in steps:
        expected = (expected - examined) | pending
        if event := create_draft_event(current, examined, pending):
            apply_draft_event(current, event)
            events.append(event)
        assert current == sorted(expected)
        events.append(TurnFinished("turn", "ok", changes=sorted(expected | written)))
        events.append(TurnFinished("turn", "ok", changes=sorted(written)))
    assert list(decode_events(encode_events(events, []))) == events
    assert list(decode_events(map(msgspec.json.encode, events))) == events
