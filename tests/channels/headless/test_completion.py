"""`pliant completion` generates a working shell script."""

import subprocess

import pytest

from tests.support import run_pliant

PRESS_TAB = """
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
$(complete -p pliant | sed 's/.*-F \\([^ ]*\\).*/\\1/') pliant "${@: -1}" "${@: -2:1}"
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("pliant sess", "session"),
        ("pliant run --js", "--json"),
        ("pliant session ex", "export"),
        ("pliant run --sandbox work", "workspace-write"),
    ],
)
def test_bash_completes_commands_flags_and_choices(command_line, expected, tmp_path):
    script = run_pliant("completion", "bash", cwd=tmp_path).stdout + PRESS_TAB
    process = subprocess.run(
        ["bash", "-c", script, "-", *command_line.split()], capture_output=True, text=True
    )
    assert (process.stdout.strip(), process.stderr) == (expected, "")
