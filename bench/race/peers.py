"""The runners of the race: how each is installed and configured to use the scripted model."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

HOME = Path(os.environ.get("RACE_HOME") or Path.home() / ".cache" / "pliant-race")
ENVS = HOME / "envs"
PROJECT = Path(__file__).resolve().parents[2]
PORT = 8765
URL = f"http://127.0.0.1:{PORT}/v1"


@dataclass(frozen=True)
class Peer:
    """How to install and launch one runner."""

    directory: str  # Under ENVS.
    package: str  # From npm when it has an `@`, else for pip.
    command: str  # Opens the TUI.
    headless: str  # Added, with a prompt, to run one turn.
    env: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)  # In its HOME, where $WORK names the workspace.
    supported_measures: tuple = ()  # Empty: all.


_CODEX = f"""\
model = "mock"
model_provider = "mock"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
projects."$WORK".trust_level = "trusted"
[features]
apps = false
plugins = false
daemon_auto_start = false
daemon_updates = false
in_app_updates = false
[model_providers.mock]
name = "mock"
base_url = "{URL}"
env_key = "OPENAI_API_KEY"
"""
_PI = {"baseUrl": URL, "api": "openai-completions", "apiKey": "none", "models": [{"id": "mock"}]}
_VIBE = f"""\
active_model = "mock"
enable_auto_update = false
enable_connectors = false
enable_telemetry = false
enable_update_checks = false
[experiments]
enable = false
[[providers]]
name = "mock"
api_base = "{URL}"
api_key_env_var = "OPENAI_API_KEY"
[[models]]
name = "mock"
alias = "mock"
provider = "mock"
"""
# No setting gives taui another address, so this script lends it a provider and then starts it.
_TAUI = f"""\
import taui.llm_provider.auth.copilot as auth
import taui.llm_provider.providers.copilot as wire
import taui.llm_provider.registry
import taui.main

wire.get_copilot_base_url = lambda *ignored: "{URL}"
taui.llm_provider.registry.register_provider(
    "mock",
    label="Mock",
    default_model="mock",
    factory=wire.CopilotProvider,
    auth=lambda: auth.CopilotCredentials("none", "none", 10**18),
)
taui.main.main(["-p", "mock", "-m", "mock"])
"""
_PLIANT_ENV = {"PLIANT_PROVIDER": "compatible", "PLIANT_BASE_URL": URL, "PLIANT_MODEL": "mock"}

PEERS = {
    "pliant": Peer("pliant", str(PROJECT), "bin/pliant", "run", _PLIANT_ENV),
    # Unsandboxed, like the other runners here.
    "pliant-open": Peer(
        "pliant", str(PROJECT), "bin/pliant --sandbox danger-full-access", "run --yes", _PLIANT_ENV
    ),
    "codex": Peer(
        "codex",
        "@openai/codex@0.177.4",
        "node_modules/.bin/codex",
        "exec",
        files={".codex/config.toml": _CODEX},
    ),
    "pi": Peer(
        "pi",
        "@earendil-works/pi-coding-agent@1.11.0",
        "node_modules/.bin/pi --provider mock --model mock",
        "-p",
        {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"},
        {".pi/agent/models.json": json.dumps({"providers": {"mock": _PI}})},
    ),
    "vibe": Peer(
        "vibe",
        "mistral-vibe==3.0.2",
        "bin/vibe --trust --auto-approve",
        "-p",
        {"VIBE_TEST_DISABLE_KEYRING": "1"},
        {".vibe/config.toml": _VIBE},
    ),
    # It has no headless mode, and takes over a minute to show a long reply.
    "taui": Peer(
        "taui",
        "taui==0.9",
        "bin/python ../start.py",
        "",
        files={"start.py": _TAUI, ".cache/taui/models.json": json.dumps({"_fetched_at": 10**12})},
        supported_measures=("idle", "ready"),
    ),
}


def install(names):
    """Installs the runners `names`. Pliant is reinstalled each time; the others only once."""
    for directory, package in {
        PEERS[name].directory: PEERS[name].package for name in names
    }.items():
        target = ENVS / directory
        if target.exists() and package != str(PROJECT):
            continue
        if not package.startswith("@"):
            if not target.exists():
                python = _install_from_conda("py3.13", "python=3.13") / "python"
                _run_command("uv", "venv", "--quiet", "--python", python, target)
            flags = ["--quiet", "--compile-bytecode", "--reinstall-package", directory]
            _run_command("uv", "pip", "install", *flags, "--python", target / "bin/python", package)
        else:
            path = f"PATH={_install_from_conda('node', 'nodejs=24')}:{os.environ['PATH']}"
            _run_command(
                "env", path, "npm", "install", "--ignore-scripts", "--prefix", target, package
            )


def _install_from_conda(directory, package):
    if not (ENVS / directory).exists():
        _run_command(
            "micromamba", "create", "-qy", "-p", ENVS / directory, "-c", "conda-forge", package
        )
    return ENVS / directory / "bin"


def _run_command(*argv):
    subprocess.run(argv, check=True)
