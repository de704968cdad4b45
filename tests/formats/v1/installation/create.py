"""Writes /mnt/files.tar.xz and /mnt/schema.json with the installed Pliant. See README.md."""

import asyncio
import json
import os
import signal
import subprocess
import tarfile
import time
from pathlib import Path

from pliant.bootstrap import open_workbench
from pliant.protocol.items import UserMessage
from pliant.protocol.requests.serving import GetAccess, RecordPageEdit
from pliant.protocol.requests.sessions import NewSession
from pliant.providers.credentials import Credential, Credentials
from pliant.testing import ScriptedModel, call, say
from tests.formats.schema import describe_type
from tests.formats.stored_types import STORED_TYPES
from tests.support import PLIANT, Chat, git, run_pliant, wait_until, write_files

BASE = Path("/mnt")
SOURCES = {
    ".gitignore": "build/\n",
    "edited.txt": "one\ntwo\nthree\n",
    "deleted.txt": "deleted\n",
    "unchanged.txt": "unchanged\n",
    "replaced/old.txt": "old\n",
    "replaced/inner/deep.txt": "deep\n",
}
COMMAND = (
    "printf 'one\\n2\\nthree\\n' > edited.txt; echo added > added.txt; rm deleted.txt;"
    " rm -r replaced; mkdir replaced; echo new > replaced/new.txt"
)
BUILD = "mkdir build; echo built > build/output.txt"
SETTINGS = '[pliant.tool_policy]\nglob = "confirm"\ngrep = "confirm"\nbash = { "rm *" = "deny" }\n'
EXTENSION = '''def register(ctx):
    def count():
        """Increments a stored counter."""
        ctx.store["count"] = ctx.store.get("count", 0) + 1
        return f"Count: {ctx.store['count']}"

    ctx.commands.register(count)
'''


def create_repository(name, files):
    root = BASE / name
    write_files(root, files)
    git(root, "init", "-qb", "main", "--template=")
    git(root, "add", ".")
    git(root, "commit", "-qm", "Start")
    time.sleep(1.1)  # Git compares whole seconds.
    return root


def run_turn(model, directory, session, command, *flags, **env):
    model.script(call("bash", command=command), say("Done."))
    finished = run_pliant("run", *flags, session, cwd=directory, env=env)
    assert finished.returncode == 0, finished


def create_drafts(model):
    for kind, confinement in (("overlay", "bubblewrap"), ("clone", "landlock")):
        env = {"PLIANT_DRAFT": kind, "PLIANT_CONFINE": confinement}
        root = create_repository(kind, SOURCES)
        (root / "link.txt").symlink_to(root / "unchanged.txt")
        run_turn(model, root, f"Draft on {kind}", f"{COMMAND}; {BUILD}", **env)
        files = {f"app/{path}": text for path, text in SOURCES.items()}
        root = create_repository(f"{kind}-monorepo", files | {"sibling.txt": "sibling\n"})
        run_turn(model, root / "app", f"Subdirectory on {kind}", f"{COMMAND}; {BUILD}", **env)


def create_undo_steps(model):
    root = create_repository("written", SOURCES)
    write_files(root, {"untracked.txt": "untracked\r\n"})
    run_turn(model, root, "Write mode", f"{COMMAND}; rm untracked.txt", "--write")
    root = create_repository("killed", SOURCES)
    write_files(root, {"untracked.txt": "untracked\r\n"})
    model.script(call("bash", command=f"{COMMAND}; rm untracked.txt; sleep 60"))
    process = subprocess.Popen([PLIANT, "run", "--write", "Killed"], cwd=root)
    wait_until(lambda: not (root / "untracked.txt").exists())
    process.send_signal(signal.SIGKILL)
    process.wait()


async def create_records(model):
    files = {".pliant/config.toml": SETTINGS, ".pliant/extensions/counter.py": EXTENSION}
    root = create_repository("workspace", SOURCES | files)
    assert run_pliant("trust", cwd=root).returncode == 0
    async with open_workbench(root) as bench:
        await bench.request(NewSession("records"))
        chat = await Chat.start(bench, "records")
        model.script(call("glob", pattern="*.txt"), call("grep", pattern="one"), say("Found."))
        await chat.send("Search", "project", "session")
        await chat.send("/count")
        assert "Count: 1" in chat.shown, chat.shown
        await chat.send("/save checkpoint")
        message = next(item for item in chat.state.items if isinstance(item, UserMessage))
        await bench.request(RecordPageEdit(chat.id, message.id, ["#button"]))
        (BASE / "token.txt").write_text((await bench.request(GetAccess())).token)
        Credentials(bench, "anthropic").put(Credential("dummy-api-key-0123456789"))
        sign_in = ("dummy-access", "dummy-refresh", 4e9, "https://example.invalid", "client", "host")
        Credentials(bench, "chatgpt").put(Credential(*sign_in))


def write_archive():
    paths = sorted(path for path in BASE.rglob("*") if not path.is_relative_to(BASE / "data/cache"))
    with tarfile.open(BASE / "files.tar.xz", "w:xz", format=tarfile.PAX_FORMAT) as archive:
        for path in paths:
            if not (member := archive.gettarinfo(path, str(path.relative_to(BASE)))):
                continue  # A socket.
            status = path.lstat()
            signature = (
                status.st_ctime_ns + 3 * status.st_mtime_ns + 5 * status.st_size + 7 * status.st_ino
            )
            member.pax_headers = {
                "PLIANT.ctime_ns": str(status.st_ctime_ns),
                "PLIANT.mtime_ns": str(status.st_mtime_ns),
                "PLIANT.signature": str(signature),
            }
            for name in os.listxattr(path, follow_symlinks=False):
                value = os.getxattr(path, name, follow_symlinks=False)
                member.pax_headers[f"PLIANT.xattr.{name}"] = value.hex()
            if member.isreg():
                with path.open("rb") as content:
                    archive.addfile(member, content)
            else:
                archive.addfile(member)


os.environ["PLIANT_HOME"] = str(BASE / "data")
with ScriptedModel() as scripted_model:
    os.environ |= scripted_model.env
    create_drafts(scripted_model)
    create_undo_steps(scripted_model)
    asyncio.run(create_records(scripted_model))
write_archive()
structs = {}
roots = {name: describe_type(annotation, structs) for name, annotation in STORED_TYPES.items()}
(BASE / "schema.json").write_text(json.dumps({"roots": roots, "structs": structs}, indent=1) + "\n")
