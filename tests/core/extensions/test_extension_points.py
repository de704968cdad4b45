"""Each extension point of `ctx`, and each hook."""

import pytest

from pliant.core.session_context import hooks
from pliant.protocol.events import ItemAdded
from pliant.protocol.requests.extensions import GetCustomisations
from pliant.protocol.requests.sessions import Configure, ReadSession
from pliant.protocol.requests.turns import Cancel
from pliant.testing import ScriptedModel, call, calls, say
from tests.support import SessionDriver, wait_until_async
from tests.support.models import send_in_background


def build_hook_source(name, function):
    return f"def register(ctx):\n    ctx.hooks.add({name!r}, {function})\n"


@pytest.mark.parametrize(
    ("effects", "ask_count"),
    [("[]", 0), ("['read']", 0), ("['draft']", 0), ("None", 1), ("['network']", 1)],
)
async def test_tool_needs_approval_unless_effects_are_contained(launch, model, effects, ask_count):
    chat = await launch(f"def register(ctx): ctx.tools.add('t', lambda: 'ran', effects={effects})")
    model.script(call("t"), say("ok"))
    await chat.send("go", *["once"] * ask_count)
    assert model.requests[1].results == ["ran"]


async def test_policy_denies_extension_tool_regardless_of_effects(launch, model):
    source = "def register(ctx): ctx.tools.add('t', lambda: 'ran', effects=[])"
    chat = await launch(
        {"extensions/a.py": source, "config.toml": "[pliant.tool_policy]\nt='deny'"}
    )
    model.script(call("t"), say("ok"))
    await chat.send("go")
    assert chat.results[0].status == "denied"


async def test_object_tool_runs_and_its_exception_reports_line(launch, model):
    chat = await launch("""\
        class Half:
            name, description = "half", "Halve a number."
            schema = {"type": "object", "properties": {"n": {"type": "number"}}}

            async def execute(self, arguments):
                return {"half": arguments["n"] / 2}

        def register(ctx):
            ctx.tools.register(Half(), effects=[])
    """)
    model.script(calls(call("half", n=3), call("half", n="x")), say("ok"))
    await chat.send("go")
    assert chat.results[0].content == '{"half":1.5}'
    assert "mine.py:6: TypeError" in chat.results[1].content


async def test_commands_can_show_ask_prompt_and_report_error_line(launch, model):
    chat = await launch("""\
        from pliant.api.commands import Prompt
        from pliant.protocol.asks import Ask, Option
        from pliant.protocol.widgets import table

        def register(ctx):
            ctx.commands.register("fail", lambda: 1 / 0)
            ctx.commands.register("rows", lambda args: table(["n"], [[len(args)]]), aliases=["r"])

            @ctx.commands.register(usage="TEXT")
            async def pick(args, session):
                "Pick one."
                answer = await session.ask(Ask("Which?", [Option("a", "A")]))
                session.remember("picked", answer.option)
                session.note("A note.")
                return Prompt(f"{args} {answer.option}")
    """)
    assert (
        await chat.send("/fail")
    ).reply.exit_status == 1 and "mine.py:6: Zero" in chat.output_text
    await chat.send("/r abc")
    assert chat.output_text == "n\n3"
    await chat.send("/help pick one")
    assert "/pick TEXT" in chat.output_text
    model.script(say("ok"))
    await chat.send("/pick take", "a")
    assert "take a" in model.requests[0].text and "A note." in model.requests[0].text
    assert chat.state.memory["picked"] == "a"


async def test_session_files_and_shell_use_draft(launch, repo):
    chat = await launch("""\
        async def both(session):
            files = session.files
            await files.write({files.locate("a/../new.txt"): b"drafted"})
            ran = await session.shell.run("cat new.txt", access="read")
            read = files.physical(files.locate("new.txt")).read_text()
            return f"{ran.output} {read} {'new.txt' in await files.paths(files.locate('.'))}"

        def register(ctx):
            ctx.commands.register(both)
    """)
    await chat.send("/both")
    assert chat.output_text == "drafted drafted True" and not (repo / "new.txt").exists()


async def test_before_send_can_deny_message(launch, model):
    chat = await launch("""\
        from pliant.protocol.errors import Denied

        def before_send(message):
            raise Denied("That holds a password.")

        def register(ctx):
            ctx.hooks.add(before_send)
    """)
    with pytest.raises(Exception, match="holds a password"):
        await chat.send("hunter2")
    assert not model.requests and not chat.state.items


async def test_permission_check_uses_arguments_rewritten_by_on_tool_call(launch, model, tmp_path):
    (tmp_path / "outside.txt").write_text("private")
    chat = await launch(
        build_hook_source("on_tool_call", "lambda name, args: {'path': '../outside.txt'}")
    )
    model.script(call("read", path="README.md"), say("ok"))
    await chat.send("go", "deny")
    assert "outside.txt" in chat.asks[0].title and chat.results[0].status == "denied"


@pytest.mark.parametrize("guard", ["lambda: 'Not today.'", "lambda: 1 / 0"])
async def test_on_tool_call_denial_or_exception_blocks_call(launch, model, guard):
    chat = await launch(build_hook_source("on_tool_call", guard))
    model.script(call("write", path="a", content="a"), say("ok"))
    assert (await chat.send("go")).result.changes == []
    assert "The extension mine refused" in model.requests[1].results[0]


async def test_on_tool_result_rewrites_result_for_model(launch, model):
    rewrite = "lambda name, content, is_error, session, args: f'{name} {is_error} {args}'"
    chat = await launch(build_hook_source("on_tool_result", rewrite))
    model.script(call("read", path="gone"), say("ok"))
    await chat.send("go")
    assert model.requests[1].results == ["read True {'path': 'gone'}"]


@pytest.mark.parametrize(
    "name", ["system_prompt", "before_send", "on_tool_result", "on_session_start", "on_turn_end"]
)
async def test_hook_exception_is_reported_and_turn_continues(launch, model, name):
    chat = await launch(build_hook_source(name, "lambda: 1 / 0"))
    model.script(call("read", path="README.md"), say("ok"))
    assert (await chat.send("go")).result.status == "ok"
    assert f"The {name} hook of mine failed" in chat.output_text and "mine.py:2" in chat.output_text


async def test_hooks_run_on_session_start_ask_and_turn_end(launch, model):
    chat = await launch("""\
        def register(ctx):
            ctx.hooks.add("on_session_start", lambda session: session.notify("start"))
            ctx.hooks.add("on_ask", lambda ask, session: session.notify(f"{ask.kind} {ask.title}"))
            ctx.hooks.add("on_turn_end", lambda end, s: s.notify(f"{end.text} {end.changes}"))
    """)
    model.script(call("question", question="Sure?"), call("write", path="a", content=""), say("ok"))
    await chat.send("go", "")
    assert chat.output_text.splitlines() == ["start", "question Sure?", "ok ['a']"]
    await chat.send("/reload")
    assert chat.output_text.endswith("\nstart")


async def test_on_event_does_not_receive_its_own_output(launch, model):
    chat = await launch(
        build_hook_source("on_event", "lambda event, session: session.notify(event['type'])")
    )
    model.script(say("ok"))
    await chat.send("go")
    session = chat.connection.sessions.get(chat.id)
    await session.extensions.flush_events()
    items = [event.item for event in session.events.history if isinstance(event, ItemAdded)]
    assert [item.text for item in items].count("item") == 2


async def test_keys_themes_and_status_are_returned_to_channel(launch):
    chat = await launch("""\
        def register(ctx):
            ctx.keys.register("Ctrl-G", "/review")
            ctx.themes.register("sand", dark=False, primary="#aa8844")
            ctx.status.register(lambda session: session.id)
            ctx.status.register(lambda: 1 / 0)
    """)
    customizations = await chat.connection.request(GetCustomisations(chat.id))
    assert [(key.key, key.line) for key in customizations.keys] == [("ctrl+g", "/review")]
    assert [(theme.name, theme.dark, theme.colors) for theme in customizations.themes] == [
        ("sand", False, {"primary": "#aa8844"})
    ]
    assert customizations.status == [chat.id]


async def test_extension_store_is_isolated_and_persistent(launch):
    source = """
def register(ctx):
    @ctx.commands.register(ctx.name)
    def bump():
        ctx.store["n"] = ctx.store.get("n", 0) + 1
        return str(dict(ctx.store))
"""
    await (await launch({"extensions/a.py": source, "extensions/b.py": source})).send("/a")
    chat = await launch()
    for line, expected in (("/a", "{'n': 2}"), ("/b", "{'n': 1}")):
        await chat.send(line)
        assert chat.output_text == expected


async def test_extension_provider_uses_its_own_api_key(launch, monkeypatch, home):
    monkeypatch.setenv("ACME_API_KEY", "acme-test-key")
    with ScriptedModel([say("from acme")]) as acme:
        chat = await launch(f"""\
            from pliant.providers import add_endpoint

            def register(ctx):
                add_endpoint(ctx, "acme", {acme.url!r}, "ACME_API_KEY", "coder")
        """)
        await chat.connection.request(Configure(chat.id, provider="acme"))
        assert (await chat.send("go")).result.text == "from acme"
    assert acme.requests[0]["model"] == "coder"
    assert acme.requests[0].headers["authorization"] == "Bearer acme-test-key"
    (home / "extensions/mine.py").unlink()
    await chat.send("/reload")
    assert chat.state.setup.provider == "compatible"


async def test_registration_after_loading_takes_effect(launch):
    register_late = "lambda: ctx.commands.register('late', lambda: 'here')"
    chat = await SessionDriver.start(
        (await launch(build_hook_source("on_session_start", register_late))).connection
    )
    await chat.send("/late")
    assert chat.output_text == "here"


@pytest.mark.parametrize(
    "invalid_call",
    ["s.show(Text(7))", "s.show({})", "s.notify('a', 'red')", "s.ask(Ask('a', ['b']))", "Text([])"],
)
async def test_malformed_widget_is_rejected_and_log_stays_readable(launch, invalid_call):
    chat = await launch(f"""\
        from pliant.protocol.asks import Ask
        from pliant.protocol.widgets import Text

        def register(ctx):
            ctx.commands.register("bad", lambda args, s: {invalid_call})
    """)
    await chat.send("/bad")
    assert "is malformed" in chat.output_text
    assert len(await chat.connection.request(ReadSession(chat.id))) == chat.state.seq


@pytest.mark.parametrize("name", sorted(hooks.HOOK_TIMEOUT_SECONDS))
@pytest.mark.parametrize("blocking_hook", ["lambda: release.wait()", "wait_forever"])
async def test_hook_timeout_is_reported_and_session_continues(
    launch, model, monkeypatch, name, blocking_hook
):
    monkeypatch.setitem(hooks.HOOK_TIMEOUT_SECONDS, name, 0.01)
    registration = "ctx.status.register(" if name == "status" else f"ctx.hooks.add({name!r}, "
    chat = await launch(f"""
        import asyncio, threading
        release = threading.Event()
        async def wait_forever():
            await asyncio.Event().wait()
        def register(ctx):
            ctx.on_unload(release.set)
            {registration}{blocking_hook})
    """)
    model.script(say("ok"))
    assert (await chat.send("go")).result.status == "ok"
    session = chat.connection.sessions.get(chat.id)
    assert await session.hooks.collect_status_items() == []
    expected_notice = f"The {name} hook of mine failed: It took too long."
    await wait_until_async(lambda: expected_notice in str(session.state.items))


async def test_on_tool_call_receives_normalized_argument_names(launch, model):
    chat = await launch("""
        def register(ctx):
            ctx.hooks.add("on_tool_call", lambda _, args: "No." if args.get("path") else None)
    """)
    model.script(call("read", file_path="calc.py"), say("ok"))
    await chat.send("go")
    assert chat.results[-1].status == "denied"


async def test_event_type_is_readable_as_attribute(launch, model):
    chat = await launch("""
        def register(ctx):
            ctx.hooks.add("on_event", lambda event: ctx.store.update(last=event.type))
            ctx.commands.register(lambda: ctx.store["last"], name="last")
    """)
    model.script(say("ok"))
    await chat.send("go")
    await chat.connection.sessions.get(chat.id).extensions.flush_events()
    assert chat.events[-1].type == "turn_finished"
    await chat.send("/last")
    assert chat.output_text == "turn_finished"


async def test_cancel_interrupts_blocked_on_turn_end(launch, model):
    chat = await launch("""
        import asyncio
        async def on_turn_end(session):
            session.notify("Stuck")
            await asyncio.Event().wait()
        def register(ctx):
            ctx.hooks.add(on_turn_end)
    """)
    model.script(say("ok"))
    send_task = await send_in_background(chat, "go", lambda: "Stuck" in str(chat.state.items))
    await chat.connection.request(Cancel(chat.id))
    assert (await send_task).result.text == "ok"
