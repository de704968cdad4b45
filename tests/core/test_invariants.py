"""Invariants of every session, for any model replies, user actions and interruption point."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from pliant.bootstrap import open_workbench
from pliant.protocol.asks import Answer
from pliant.protocol.events import AskOpened
from pliant.protocol.requests.sessions import NewSession
from pliant.protocol.requests.turns import AnswerAsk, Cancel, Submit
from pliant.protocol.state import fold_events
from pliant.testing import ScriptedModel, call, calls, fail, say
from tests.support import SessionDriver, assert_each_call_has_one_result

tool_calls = st.sampled_from(
    [
        call("read", path="calc.py"),
        call("read", '{"path": "ca'),
        call("glob", pattern="*.py"),
        call("question", question="Sure?"),
        call("missing"),
    ]
)
replies = st.one_of(
    st.builds(say, st.text("ab \né", min_size=1, max_size=60)),
    st.lists(tool_calls, min_size=1, max_size=3).map(
        lambda generated: calls(say("So:"), *generated)
    ),
    tool_calls.map(lambda generated: generated.thinking("Let me see, " * 3)),
    st.just(fail(400)),
)
user_actions = st.sampled_from(["wait", "wait", "steer", "queue", "cancel"])


async def run_user_actions(workbench, actions):
    """Performs one of `actions` after each event batch. Returns the session and its events."""
    info = await workbench.request(NewSession())
    session, received_events = workbench.sessions.get(info.id), []
    events = await workbench.subscribe(info.id, answers=True)
    await workbench.request(Submit(info.id, "start"))
    actions = iter(actions)
    while session.turns.is_running or fold_events(received_events).seq < session.state.seq:
        batch = await anext(events)
        received_events += batch
        for event in batch:
            if isinstance(event, AskOpened) and event.ask.id in session.state.asks:
                await workbench.request(AnswerAsk(event.ask.id, Answer(text="yes")))
        action = next(actions, "wait")
        if action == "cancel":
            await workbench.request(Cancel(info.id))
        elif action != "wait":
            await workbench.request(Submit(info.id, action, action))
    return session, received_events


@settings(max_examples=30)
@given(st.lists(replies, max_size=6), st.lists(user_actions, max_size=10), st.floats(0, 1))
def test_log_reproduces_state_and_recovers_from_any_truncation(
    repo, monkeypatch, script, actions, truncation_ratio
):
    async def check_invariants():
        async with open_workbench(repo) as workbench:
            session, received_events = await run_user_actions(workbench, actions)
            log = workbench.event_log.read(session.id)
            assert fold_events(log) == session.state
            assert (
                fold_events(received_events)
                == fold_events(event for event in received_events if event.seq)
                == session.state
            )
            assert_each_call_has_one_result(log)

            truncated_session = await workbench.sessions.create(
                copy_of=log[: 1 + int(truncation_ratio * len(log))]
            )
            assert_each_call_has_one_result(workbench.event_log.read(truncated_session.id))
            await (await SessionDriver.start(workbench, truncated_session.id, attended=False)).send(
                "go on"
            )

    with ScriptedModel(script, otherwise=say("done")) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        asyncio.run(check_invariants())
    assert not model.rejections
