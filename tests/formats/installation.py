"""Extracts the version 1 installation to another directory, in version 1's own layout.

It imports nothing from Pliant: each key and file name is computed as version 1 computed it.
"""

import json
import os
import re
import sqlite3
import stat
import sys
import tarfile
import time
from binascii import crc32
from contextlib import closing
from hashlib import sha256
from pathlib import Path

ARCHIVE = Path(__file__).parent / "v1/installation/files.tar.xz"
CLOCK_TICK_SECONDS = 0.025


def extract_installation(base, *, restored):
    """Writes the workspaces and the data directory `data` under `base`.

    With `restored`, stored signatures and times do not match the new inodes and ctimes, as after
    a restore from a backup. Otherwise they match, as after an upgrade in place.
    """
    with tarfile.open(ARCHIVE) as archive:
        files = {_extract_member(archive, member, base): member.pax_headers for member in archive}
    files.pop(None, None)
    for path, headers in files.items():
        _set_mtime(path, headers)
    if not restored:
        _match_stored_times(base, files)
    _relocate_database(base)
    old_name, new_name = map(_get_token_name, ("/mnt/workspace", base / "workspace"))
    (base / "data/servers" / old_name).rename(base / "data/servers" / new_name)


def _extract_member(archive, member, base):
    path = base / member.name.replace("data/history/mnt", f"data/history{base}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if member.issym():
        path.symlink_to(member.linkname.replace("/mnt/", f"{base}/"))
        return path
    if member.isdir():
        path.mkdir(exist_ok=True)
    elif member.ischr() or (member.islnk() and archive.getmember(member.linkname).ischr()):
        if sys.platform != "linux":
            return None
        os.mknod(path, stat.S_IFCHR)
    else:
        content = archive.extractfile(member).read()
        is_text = path.suffix == ".json" or path.name == "commondir"
        path.write_bytes(content.replace(b"/mnt/", f"{base}/".encode()) if is_text else content)
    for header, value in member.pax_headers.items():
        if header.startswith("PLIANT.xattr.") and sys.platform == "linux":
            os.setxattr(path, header.removeprefix("PLIANT.xattr."), bytes.fromhex(value))
    path.chmod(member.mode)
    return path


def _set_mtime(path, headers):
    mtime = int(headers["PLIANT.mtime_ns"])
    os.utime(path, ns=(mtime, mtime), follow_symlinks=False)


def _match_stored_times(base, files):
    """Replays the ctimes around the killed command, then updates the stored numbers."""
    [windows] = (path for path in files if path.name == "windows")
    start_time = json.loads(windows.with_name("snapshot.json").read_text())["data"]["began"]
    start, end = map(int, windows.read_text().split())
    time.sleep(CLOCK_TICK_SECONDS)
    numbers = dict.fromkeys((start_time, start), time.time_ns())
    time.sleep(CLOCK_TICK_SECONDS)
    for path, headers in files.items():
        if path.is_relative_to(base / "killed") and int(headers["PLIANT.ctime_ns"]) >= start:
            _set_mtime(path, headers)
    numbers[end] = time.time_ns()
    time.sleep(CLOCK_TICK_SECONDS)
    for path, headers in files.items():
        status = path.lstat()
        numbers[int(headers["PLIANT.signature"])] = (
            status.st_ctime_ns + 3 * status.st_mtime_ns + 5 * status.st_size + 7 * status.st_ino
        )
    for path in files:
        if path.name in ("windows", "snapshot.json", ".manifest.json"):
            text = path.read_text()
            path.write_text(
                re.sub(r"\d{19}", lambda match: str(numbers.get(int(match[0]), match[0])), text)
            )


def _relocate_database(base):
    paths = ("/mnt/", f"{base}/")
    with closing(sqlite3.connect(base / "data/pliant.db")) as database, database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        for statement in (
            "UPDATE sessions SET workspace = replace(workspace, ?1, ?2)",
            "UPDATE events SET body = CAST(replace(body, ?1, ?2) AS BLOB)",
            "UPDATE records SET namespace = replace(namespace, ?1, ?2), key = replace(key, ?1, ?2),"
            " value = CAST(replace(value, ?1, ?2) AS BLOB)",
        ):
            database.execute(statement, paths)
        rows = database.execute("SELECT key, value FROM records WHERE namespace = 'approvals'")
        for old_key, value in rows.fetchall():
            approval = json.loads(value)
            fields = [approval[name] for name in ("tool", "subject", "reach", "scope", "place")]
            approval["id"] = sha256(json.dumps(fields, separators=(",", ":")).encode()).hexdigest()
            row = (approval["id"], json.dumps(approval).encode(), old_key)
            database.execute("UPDATE records SET key = ?, value = ? WHERE key = ?", row)


def _get_token_name(workspace):
    path = os.fsencode(workspace)
    return f"{crc32(path):08x}{crc32(path[::-1]):08x}.token"
