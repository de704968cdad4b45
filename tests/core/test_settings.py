"""Loading, validating and saving settings."""

import pytest

from pliant.core.services.settings import load_settings, save_setting
from pliant.protocol.errors import Invalid


def write_and_load(tmp_path, *texts, **flags):
    files = [tmp_path / f"{index}.toml" for index in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(files, flags)


def test_later_layers_override_and_origins_are_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("PLIANT_MODEL", "from-env")
    user_settings = (
        '[pliant]\nmodel = "a"\nmax_turns = 1\neffort = "low"\ntool_policy.edit = "deny"'
    )
    project_settings = '[pliant]\nmax_turns = 2\neffort = "high"\ntool_policy.bash = "confirm"'
    settings, origins = write_and_load(tmp_path, user_settings, project_settings, max_turns=3)
    assert (settings.model, settings.effort, settings.max_turns) == ("from-env", "high", 3)
    assert settings.tool_policy == {"edit": "deny", "bash": "confirm"}
    assert (origins["model"], origins["effort"]) == ("PLIANT_MODEL", str(tmp_path / "1.toml"))


def test_provider_change_resets_base_url_and_model(tmp_path):
    user_settings = '[pliant]\nprovider = "compatible"\nbase_url = "http://a.invalid"\nmodel = "m"'
    settings, _ = write_and_load(tmp_path, user_settings, provider="openai")
    assert (settings.base_url, settings.model) == ("", "")


def test_load_settings_accepts_bom_crlf_and_key_variants(tmp_path):
    text = b'\xef\xbb\xbf\r\n[Pliant]\r\n\r\nSandbox = "Workspace-Write"\r\nmax-turns = "7"\r\n'
    settings, _ = write_and_load(tmp_path, text)
    assert (settings.sandbox, settings.max_turns) == ("workspace-write", 7)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[pliant]\nmodle = 'x'", "Did you mean `model`"),
        ("model = 'x'", r"under the heading \[pliant\]"),
        ("[pliant]\nsandbox = 'open'", "Use .*read-only"),
        ("[pliant]\nmax_turns = 0", "Bad value for `max_turns`"),
        ("[pliant]\ntool_policy.bash = 'never'", "auto, confirm or deny"),
        ("[pliant]\nmodel = \n", "line 2"),
        ("[pliant]\nmodel =\xa0'x'", "line 2.*no-break space"),
        (b"[pliant] # caf\xe9", "UTF-8"),
        ("[pliant]".encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_settings_raise_one_line_error_with_hint(tmp_path, text, expected_message):
    with pytest.raises(Invalid, match=expected_message) as raised:
        write_and_load(tmp_path, text)
    assert "0.toml" in str(raised.value) and "\n" not in str(raised.value)


def test_save_setting_preserves_comments_and_symlinks(tmp_path):
    (tmp_path / "real.toml").write_text("# Mine\n[pliant]\nmodel = 'a'  # good\n")
    (tmp_path / "config.toml").symlink_to("real.toml")
    save_setting(tmp_path / "config.toml", "theme", "light")
    expected = "# Mine\n[pliant]\nmodel = 'a'  # good\ntheme = \"light\"\n"
    assert (tmp_path / "real.toml").read_text() == expected


@pytest.mark.parametrize(
    ("provider", "api_key", "keeps_base_url"),
    [("compatible", "", True), ("openai", "paired", True), ("openai", "", False)],
)
def test_environment_base_url_is_dropped_if_it_would_receive_provider_key(
    tmp_path, monkeypatch, provider, api_key, keeps_base_url
):
    monkeypatch.setenv("PLIANT_BASE_URL", "http://a.invalid")
    monkeypatch.setenv("PLIANT_MODEL", "m")
    monkeypatch.setenv("PLIANT_API_KEY", api_key)
    settings, _ = write_and_load(tmp_path, '[pliant]\nprovider = "copilot"', provider=provider)
    assert (settings.base_url, settings.model) == ("http://a.invalid" * keeps_base_url, "m")
