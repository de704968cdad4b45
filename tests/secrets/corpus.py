"""Measures masking on `.env` lines. Run `python -m tests.secrets.corpus` for the figures.

The lines are model-labelled and their values are invented. Each label encloses a value:

- «value» is a distinctive secret. It must be masked wherever it appears.
- ‹value› is a secret that is also an ordinary word or number. It must be masked in its assignment,
  and nowhere in source code or prose.
- ⟦value⟧ is no secret. It must not be masked in source code or prose.

⏎ stands for a line break inside one assignment.
"""

import json
import re
import sys
import sysconfig
import tempfile
from pathlib import Path

from pliant.core.services.secret_masker import SecretMasker
from tests.support import ROOT

LINE_FILES = sorted(Path(__file__).parent.glob("*_lines.txt"))
FRAGMENT_LENGTH = 8


def read_lines(path):
    return [line.replace("⏎", "\n") for line in path.read_text().splitlines()]


def strip_labels(line):
    return re.sub("[«»‹›⟦⟧]", "", line)


def load_secrets(lines, directory):
    (directory / ".env").write_text("".join(f"{strip_labels(line)}\n" for line in lines))
    return SecretMasker(directory)


def contains_fragment(text, secret):
    starts = range(max(1, len(secret) - FRAGMENT_LENGTH + 1))
    return any(secret[start : start + FRAGMENT_LENGTH] in text for start in starts)


def find_leak(line, secrets):
    """Returns a masked text that still shows a secret of `line`, or None."""
    plain_line = strip_labels(line)
    outputs = [f"{plain_line}\n", f".env:12:{plain_line}\n", f"+{plain_line}\r\n"]
    for secret in re.findall("«(.*?)»", line):
        other_outputs = [f"login failed for {secret}\n", json.dumps([secret], ensure_ascii=False)]
        for masked in map(secrets.mask, outputs + other_outputs):
            if contains_fragment(masked, secret):
                return masked
    for secret in re.findall("‹(.*?)›", line):
        # The word can also be the user name, so the test is that this occurrence is gone.
        occurrence = re.search(".?‹.*?›", line)[0]
        with_context = strip_labels(line[: line.index("›")])[-len(occurrence) - 2 :]
        for masked in map(secrets.mask, outputs):
            if with_context in masked and secret in masked:
                return masked
    return None


def find_false_mask(line, secrets):
    """Returns source code or prose in which an ordinary value of `line` is masked, or None."""
    for value in re.findall("[‹⟦](.*?)[›⟧]", line):
        for text in (f'mode = "{value}"', f"src/{value}/main.py", f"Explain {value} to me."):
            if (masked := secrets.mask(text)) != text:
                return masked
    return None


def list_source_files():
    """Returns Pliant's source files and those of the standard library, without its tests."""
    library = Path(sysconfig.get_path("stdlib"))
    excluded = {"site-packages", "test", "tests", "idle_test"}
    files = [
        file for file in library.rglob("*.py") if not excluded & {*file.relative_to(library).parts}
    ]
    return sorted([*files, *(ROOT / "src").rglob("*.py"), *(ROOT / "src").rglob("*.js")])


def find_masked_source_lines(secrets, paths):
    for path in paths:
        text = path.read_text(errors="replace")
        if (masked := secrets.mask(text)) != text:
            for line in set(masked.splitlines()) - set(text.splitlines()):
                yield f"{path.name}: {line.strip()}"


def print_figures(path):
    lines, source_files = read_lines(path), list_source_files()
    with tempfile.TemporaryDirectory() as directory:
        secrets = load_secrets(lines, Path(directory))
    leaks = [(line, leak) for line in lines if (leak := find_leak(line, secrets))]
    false_masks = [(line, text) for line in lines if (text := find_false_mask(line, secrets))]
    source_lines = list(find_masked_source_lines(secrets, source_files))
    secret_count = sum(bool(re.search("[«‹]", line)) for line in lines)
    ordinary_count = sum(bool(re.search("[‹⟦]", line)) for line in lines)
    line_count = sum(file.read_bytes().count(b"\n") for file in source_files)
    print(f"{path.name}: {len(lines)} lines")
    print(f"  leaked: {len(leaks)} of {secret_count}", *leaks, sep="\n    ")
    print(f"  falsely masked: {len(false_masks)} of {ordinary_count}", *false_masks, sep="\n    ")
    print(f"  source lines: {len(source_lines)} of {line_count}", *source_lines[:40], sep="\n    ")


if __name__ == "__main__":
    for line_file in map(Path, sys.argv[1:]) if sys.argv[1:] else LINE_FILES:
        print_figures(line_file)
