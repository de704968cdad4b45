"""Restricts a fork server once. Every command inherits the restrictions at no further cost."""

from __future__ import annotations

import os

from pliant.sandbox.supervisor import landlock, linux, seccomp
from pliant.sandbox.supervisor.ipc import WRITE, RestrictionSpec, get_access


def apply_restrictions(spec: RestrictionSpec) -> int | None:
    """Apply `spec` to this process, and return the seccomp listener's descriptor.

    Returns None if `spec` has no rules and the journal's filter cannot be installed.
    """
    if (rules := spec.rules) is None:
        # Without CAP_SYS_ADMIN, a filter needs `no_new_privs`, under which `sudo` would fail.
        try:
            return seccomp.install_filter(seccomp.build_journal_filter(os.uname().machine))
        except OSError:
            return None
    if spec.uses_mounts and not spec.has_network:
        linux.enter_private_network()
    linux.drop_privileges()
    version = landlock.get_abi_version(spec.landlock_abi)
    landlock.apply_ruleset(None if spec.uses_mounts else rules, version)
    has_protected_subpaths = any(
        access != WRITE and get_access(os.path.dirname(path), rules) == WRITE
        for path, access in rules
    )
    code = seccomp.build_filter(
        os.uname().machine,
        tcp_only=not (spec.uses_mounts or spec.has_network),
        checks_metadata=not spec.uses_mounts,
        checks_content=not spec.uses_mounts and has_protected_subpaths,
        checks_signals=version < landlock.SIGNALS_ABI,
        is_journaled=spec.is_journaled,
    )
    return seccomp.install_filter(code)
