"""Identifies files that hold secrets, and defines the mask that replaces a secret value."""

import os

MASK = "[masked secret]"
_TEMPLATE_SUFFIXES = ("example", "sample", "template", "dist", "defaults")


def is_secret_file(name: str) -> bool:
    """Returns whether `name` is an environment file, such as `.env.local` or `prod.env`.

    Templates such as `.env.example` are not secret.
    """
    parts = name.lower().split(".")
    is_env = parts[-1] in ("env", "envrc") or parts[:2] == ["", "env"]
    return len(parts) > 1 and is_env and not any(part in _TEMPLATE_SUFFIXES for part in parts)


def list_existing_credential_paths() -> list[str]:
    """Returns the resolved paths that no sandboxed command can read, such as SSH keys."""
    from pliant.sandbox.credentials import list_credential_paths

    existing = (
        path for path in list_credential_paths() if os.access(path, os.F_OK, follow_symlinks=False)
    )
    return [os.path.realpath(path) for path in existing]
