"""What 20 extensions, 100 skills and 3 MCP servers add to the time until the first request."""

import os
import subprocess
import sys
import time

from fixtures import PLIANT, create_temporary_root
from measure import Samples, print_result

from pliant.testing import ScriptedModel, say

ROUNDS = 15
EXTENSION = '''
def count_{n}(text: str, limit: int = 10) -> str:
    """Count the words in a text."""
    return str(min(limit, len(text.split())))

def register(ctx):
    ctx.tools.register(count_{n}, effects=[])
    ctx.commands.register("greet{n}", lambda args: f"Hello, {{args}}")
    ctx.hooks.add("system_prompt", lambda prompt: prompt + " Rule {n}.")
'''
SKILL = "---\nname: skill-{n}\ndescription: {words}\n---\n{body}"
SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("bench")
server.tool(name="echo")(lambda text: text)
server.run()
"""


def write_extensions(directory, server_count):
    files = {f"extensions/e{n}.py": EXTENSION.format(n=n) for n in range(20)}
    words, body = "Use this when a job needs it. " * 6, "One step of many.\n" * 200
    for n in range(100):
        files[f"skills/skill-{n}/SKILL.md"] = SKILL.format(n=n, words=words, body=body)
    files["server.py"] = SERVER
    files["config.toml"] = "".join(
        f'[pliant.mcp.s{n}]\ncommand = "{sys.executable}"\nargs = ["{directory}/server.py"]\n'
        for n in range(server_count)
    )
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def main():
    with create_temporary_root() as root, ScriptedModel(otherwise=say("Done.")) as model:
        setups = {name: root / name for name in ("bare", "user", "project", "servers")}
        for setup_directory in setups.values():
            (setup_directory / "work").mkdir(parents=True)
        write_extensions(setups["user"] / "home", 0)
        write_extensions(setups["project"] / "work/.pliant", 0)
        write_extensions(setups["servers"] / "home", 3)

        def run_pliant(name, *arguments):
            setup_directory = setups[name]
            env = (
                os.environ
                | model.env
                | {"PLIANT_HOME": f"{setup_directory}/home", "HOME": str(setup_directory)}
            )
            options = {"stdin": subprocess.DEVNULL, "capture_output": True, "check": True}
            subprocess.run([PLIANT, *arguments], cwd=setup_directory / "work", env=env, **options)

        run_pliant("project", "trust")
        times = {name: Samples() for name in setups}
        for round_index in range(ROUNDS + 1):
            for name, samples in times.items():
                start_time = time.monotonic()
                run_pliant(name, "run", "Hello")
                request = model.requests[-1]
                assert ("count_19" in request.tools) == (name != "bare")
                assert ("skill-99" in request.system) == (name != "bare")
                if round_index:  # The first round fills caches.
                    samples.append(1000 * (request.at - start_time))
        baseline = times["bare"].median
        print_result("First request, with nothing added", baseline)
        for name, label in (
            ("user", "20 extensions and 100 skills"),
            ("project", "the same in a trusted project"),
            ("servers", "20 extensions, 100 skills and 3 MCP servers"),
        ):
            print_result(f"Added by {label}", times[name].median - baseline, target=50)


if __name__ == "__main__":
    main()
