"""An instant model for the race: `python model.py SCENARIO PORT LOG`.

It speaks Chat Completions and, for Codex, Responses. It checks nothing, so that it costs each
runner as little as it can, and logs when each request came.
"""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

END = "Ω"  # Closes each final reply. No renderer can split one character.
STEPS = 50
DELTA_CHARS = 20
REPLY_BYTES = 200_000
SHELL_TOOLS = ("bash", "exec_command")


def _build_reply(part, opening="", closing=""):
    copies = REPLY_BYTES // len(part.format(n=0).encode()) + 1
    return opening + "".join(part.format(n=n) for n in range(copies)) + f"{closing}\n\n{END}\n"


_PROSE = "A **lexer** turns each `char` into tokens, and the *parser* builds a tree of them. "
_CODE = "    size += measure(parts[{n}], unit={n})  # part {n}\n"
SHAPES = {
    "mixed": _build_reply(
        f"## Step {{n}}\n\n{_PROSE * 5}\n\n- in\n- out\n\n"
        f"```python\ndef f(parts):\n{_CODE * 8}```\n\n"
    ),
    "code": _build_reply(_CODE, "```python\n", "```"),
    "table": _build_reply(
        "| {n} | `item_{n}` | **ready** |\n", "| n | name | state |\n|---|---|---|\n"
    ),
    "paragraph": _build_reply(_PROSE),
    "cjk": _build_reply("第{n}段：解析器逐个读取记号，再交给下一阶段。パーサーは木を作る。\n\n"),  # noqa: RUF001
}
# Each reply is a command to run or a text, with its deltas a second (0: all at once).
SCENARIOS = {
    "hello": [],
    "steps": [("run", "echo proof-$((6*7))", 0)] + [("run", f"true {n}", 0) for n in range(STEPS)],
    "paced": [("say", SHAPES["mixed"], 200)],
} | {shape: [("say", text, 0)] for shape, text in SHAPES.items()}


def _split_deltas(text):
    return [text[start : start + DELTA_CHARS] for start in range(0, len(text), DELTA_CHARS)]


def generate_chat_events(number, tool, text):
    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        head = {"id": f"r{number}", "object": "chat.completion.chunk", "created": 1}
        return head | {"model": "mock", "choices": [choice]}

    yield chunk({"role": "assistant"})
    if tool:
        function = {"name": tool, "arguments": text}
        call = {"index": 0, "id": f"c{number}", "type": "function", "function": function}
        yield chunk({"tool_calls": [call]})
    else:
        yield from (chunk({"content": delta}) for delta in _split_deltas(text))
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    yield chunk({}, "tool_calls" if tool else "stop") | {"usage": usage}


def generate_responses_events(number, tool, text):
    item = {"id": f"i{number}", "type": "message", "role": "assistant", "content": []}
    yield {"type": "response.created", "response": {"id": f"r{number}"}}
    if tool:
        item = {"type": "function_call", "call_id": f"c{number}", "name": tool, "arguments": text}
    else:
        yield {"type": "response.output_item.added", "item": item}
        for delta in _split_deltas(text):
            yield {"type": "response.output_text.delta", "item_id": item["id"], "delta": delta}
        item = item | {"content": [{"type": "output_text", "text": text}]}
    yield {"type": "response.output_item.done", "item": item}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    yield {"type": "response.completed", "response": {"id": f"r{number}", "usage": usage}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        listing = json.dumps({"object": "list", "data": [{"id": "mock", "object": "model"}]})
        self._send(200 if "/models" in self.path else 404, "application/json", [listing])

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        arrival_time, server = time.monotonic(), self.server
        tools = (tool.get("function", tool) for tool in json.loads(body).get("tools") or [])
        shell = next((tool["name"] for tool in tools if tool.get("name") in SHELL_TOOLS), "")
        number, (kind, text, rate) = -1, ("say", f"All done. {END}", 0)
        if shell:  # A request with no tools is on the side, such as one for a title.
            print(json.dumps({"at": arrival_time, "body": body}), file=server.log, flush=True)
            number, (kind, text, rate) = next(server.script, (number, (kind, text, rate)))
        if kind == "run":
            text = json.dumps({"command" if shell == "bash" else "cmd": text})
        is_chat = self.path.endswith("/chat/completions")
        events = (generate_chat_events if is_chat else generate_responses_events)(
            number, shell * (kind == "run"), text
        )
        parts = [f"data: {json.dumps(event)}\n\n" for event in events]
        self._send(200, "text/event-stream", parts + ["data: [DONE]\n\n"] * is_chat, rate)

    def _send(self, status, kind, parts, rate=0):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        start_time = time.monotonic()
        for number, part in enumerate([*map(str.encode, parts), b""]):
            if rate:
                time.sleep(max(0, start_time + number / rate - time.monotonic()))
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))


if __name__ == "__main__":
    scenario, port, log = sys.argv[1:]
    with ThreadingHTTPServer(("127.0.0.1", int(port)), Handler) as server, open(log, "w") as file:
        server.script, server.log = enumerate(SCENARIOS[scenario]), file
        print("ready", flush=True)
        server.serve_forever()
