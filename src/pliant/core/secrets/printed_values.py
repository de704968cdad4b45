"""Masks a secret that is an ordinary word or number in the output of a command that prints it.

Such a value is otherwise masked only beside its name, which `echo $DB_PASSWORD` leaves out.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping

from pliant.api.secrets import MASK

# A pipeline that reads a `.env` file and can strip the names from its lines.
_DOTENV = r"\.env(?:rc)?\b(?!\.(?:example|sample|template))"
_FILTER = r"\b(?:cut|awk|sed|tr|perl|grep -\w*o\w*) "
_ARGUMENTS = r"""(?:'[^'\n]{0,256}'|[^;&\n']){0,256}?"""
_EXTRACTION = rf"{_FILTER}{_ARGUMENTS}{_DOTENV}|{_DOTENV}{_ARGUMENTS}\| ?{_FILTER}"


def mask_printed_values(command: str, output: str, secrets: Mapping[str, Collection[str]]) -> str:
    """Returns `output` with the values masked that `command` prints. `secrets` maps name to values.

    A value that `echo` or `printf` expands is masked as a word. A value that the command may print
    in another way is masked only as a whole line, because the word can have other meanings there.
    """
    secrets = {
        name: values for name, values in secrets.items() if any(value in output for value in values)
    }
    if not secrets:
        return output
    extracts_values = ".env" in command and re.search(_EXTRACTION, command)
    line_values: set[str] = set()
    word_values: set[str] = set()
    for name, values in secrets.items():
        if extracts_values:
            line_values.update(values)
        if name not in command:
            continue
        pattern = re.escape(name)
        if re.search(rf"\b(?:echo|printf) [^;&|\n]{{0,256}}?\$\{{?{pattern}\b", command):
            word_values.update(values)
        elif re.search(
            rf"""(?:\$\{{?|printenv [\w ]{{0,256}}|env\.|[(\[]\\?["']){pattern}\b""", command
        ):
            line_values.update(values)
    if alternatives := _join_alternatives(word_values, output):
        output = re.sub(
            rf"{re.escape(MASK)}|(?<![\w/.-])(?:{alternatives})(?![\w/-]|\.\w)", MASK, output
        )
    if alternatives := _join_alternatives(line_values, output):
        line = rf"""(?m)^([ \t]*+["']?)(?:{alternatives})(?=["']?[ \t\r]*(?:$|#))"""
        output = re.sub(line, rf"\1{MASK}", output)
    return output


def _join_alternatives(values: Iterable[str], text: str) -> str:
    """Returns a pattern for the `values` that occur in `text`, the longest first."""
    present = sorted((value for value in values if value in text), key=len, reverse=True)
    return "|".join(map(re.escape, present))
