"""A scripted model behind the native engine or the real Codex executable."""

import pytest
from codex_cli_bin import bundled_codex_path

from pliant.testing import ScriptedModel
from tests.support import require_private_network

CODEX_SETTINGS = """\
model_provider = "scripted"
model = "{model}"
check_for_update_on_startup = false
cli_auth_credentials_store = "file"
chatgpt_base_url = "{url}/backend-api"
analytics = {{ enabled = false }}

[model_providers.scripted]
name = "scripted"
base_url = "{url}"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 1
"""


@pytest.fixture
def codex_home(tmp_path, monkeypatch):
    require_private_network()
    (directory := tmp_path / "codex-home").mkdir()
    monkeypatch.setenv("CODEX_HOME", str(directory))
    monkeypatch.setenv("CODEX_BIN", str(bundled_codex_path()))
    return directory


@pytest.fixture
def engine():
    return "codex"


@pytest.fixture
def model(engine, request, monkeypatch):
    """The scripted model, reached by Pliant itself or through the real Codex binary."""
    with ScriptedModel(wire="responses") as scripted:
        env = scripted.env | {"PLIANT_MODEL": "gpt-5.5"}
        if engine == "codex":
            settings = CODEX_SETTINGS.format(url=scripted.url, model="gpt-5.5")
            (request.getfixturevalue("codex_home") / "config.toml").write_text(settings)
            env = {"PLIANT_PROVIDER": "codex"}
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        yield scripted
        assert not scripted.rejections
