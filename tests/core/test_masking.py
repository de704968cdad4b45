"""The secret masker's search for `.env` files."""

import os

from pliant.api.secrets import MASK
from pliant.core.services import secret_masker
from tests.support import write_files


def test_search_workspace_rescans_only_changed_directories(tmp_path, monkeypatch):
    write_files(tmp_path, {"apps/shop/main.py": "", "apps/blog/main.py": ""})
    os.utime(tmp_path / "apps/shop", (0, 0))
    monkeypatch.setattr(secret_masker, "MIN_CACHE_AGE_SECONDS", -1)
    secrets = secret_masker.SecretMasker(tmp_path / "apps")
    secrets.search_workspace()
    write_files(tmp_path, {"apps/shop/.env": "API_KEY=hunter2hunter2"})
    scandir, scanned_directories = os.scandir, []
    monkeypatch.setattr(
        os, "scandir", lambda directory: scanned_directories.append(directory) or scandir(directory)
    )
    secrets.search_workspace()
    secrets.read_files()
    assert scanned_directories == [str(tmp_path / "apps/shop")]
    assert secrets.mask("hunter2hunter2") == MASK
