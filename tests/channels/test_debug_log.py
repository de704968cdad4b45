"""`--debug` writes a log that is masked like all other output."""

from pliant.testing import call, say
from tests.support import run_pliant, write_files

SECRET = "Zq8'vT3mW9xLr27K"


def test_debug_flag_logs_requests_events_and_commands_without_secrets(repo, model, home):
    write_files(repo, {".env": f'API_TOKEN="{SECRET}"\n'})
    model.script(call("bash", command="cat .env"), say("Done."))
    assert run_pliant("run", "--debug", f"Use {SECRET}", cwd=repo).returncode == 0
    log = (home / "logs/debug.log").read_text()
    assert "Request Submit" in log and "Spawning bash" in log and "TurnFinished" in log
    assert "[masked secret]" in log and SECRET[4:] not in log


def test_no_log_is_written_without_the_flag(repo, model, home):
    model.script(say("Done."))
    assert run_pliant("run", "Hello", cwd=repo).returncode == 0
    assert not (home / "logs/debug.log").exists()
