"""Applies Landlock rules. They can only allow, so a path is hidden by allowing its siblings."""

from __future__ import annotations

import os
import stat
import struct

from pliant.sandbox.supervisor.ipc import HIDDEN, WRITE, get_access, is_within
from pliant.sandbox.supervisor.linux import call_libc

FILES_ABI = 2  # The first version that lets a file move to another directory.
SIGNALS_ABI = 6
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH = 1
_SCOPE_SIGNAL = 2
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_CHAR, _MAKE_BLOCK = 1 << 6, 1 << 11
_HANDLED_RIGHTS = (1 << 14) - 1  # Truncation came in a later ABI, so seccomp handles it.
_READ_RIGHTS = _EXECUTE | _READ_FILE
_WRITE_RIGHTS = _HANDLED_RIGHTS & ~(_READ_RIGHTS | _MAKE_CHAR | _MAKE_BLOCK)
_FILE_RIGHTS = _READ_RIGHTS | _WRITE_FILE


def get_abi_version(max_version: int | None = None) -> int:
    """Return the kernel's Landlock ABI version, at most `max_version`, or 0 without Landlock."""
    try:
        version = call_libc("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0
    return version if max_version is None else min(version, max_version)


def apply_ruleset(rules: list[tuple[str, int]] | None, version: int) -> None:
    """Restrict file access to `rules`, if any, and scope signals if ABI `version` supports it."""
    scoped = _SCOPE_SIGNAL if version >= SIGNALS_ABI else 0
    if rules is None and not scoped:
        return
    if rules is not None and version < FILES_ABI:
        raise OSError("Landlock needs Linux 5.19 or newer, with Landlock switched on")
    attributes = struct.pack("3Q", 0 if rules is None else _HANDLED_RIGHTS, 0, scoped)
    ruleset_fd = call_libc("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    if rules is not None:
        hidden_paths = [path for path, access in rules if access == HIDDEN]
        _add_path_rule(ruleset_fd, "/", _READ_DIR)
        _allow_reading(ruleset_fd, "/", hidden_paths)
        for path, access in rules:
            if access != HIDDEN and get_access(os.path.dirname(path), rules) == HIDDEN:
                _allow_reading(
                    ruleset_fd,
                    path,
                    [hidden_path for hidden_path in hidden_paths if is_within(hidden_path, path)],
                )
            if access == WRITE:
                _add_path_rule(ruleset_fd, path, _WRITE_RIGHTS)
    call_libc("syscall", _RESTRICT_SELF, ruleset_fd, 0)
    os.close(ruleset_fd)


def _allow_reading(ruleset_fd: int, path: str, hidden_paths: list[str]) -> None:
    """Allow reading everything under `path` except `hidden_paths`."""
    if not hidden_paths:
        _add_path_rule(ruleset_fd, path, _READ_RIGHTS)
    elif path not in hidden_paths:
        try:
            names = os.listdir(path)
        except OSError:
            return
        hidden_by_child: dict[str, list[str]] = {}
        for hidden_path in hidden_paths:
            hidden_by_child.setdefault(
                hidden_path[len(path) :].lstrip("/").partition("/")[0], []
            ).append(hidden_path)
        for name in names:
            _allow_reading(ruleset_fd, os.path.join(path, name), hidden_by_child.get(name, []))


def _add_path_rule(ruleset_fd: int, path: str, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return
    if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
        rights &= _FILE_RIGHTS
    try:
        call_libc(
            "syscall",
            _ADD_RULE,
            ruleset_fd,
            _PATH_BENEATH,
            struct.pack("=Qi", rights, descriptor),
            0,
        )
    except OSError:
        pass  # For example, a mounted namespace. It stays inaccessible.
    finally:
        os.close(descriptor)
