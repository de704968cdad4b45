"""Masking measured both ways on the labelled `.env` lines that `corpus.py` describes."""

import re

import pytest

from pliant.testing import call, say
from tests.secrets import corpus

each_line_file = pytest.mark.parametrize("path", corpus.LINE_FILES, ids=lambda path: path.stem)


@each_line_file
def test_no_secret_leaks_and_no_ordinary_value_is_masked(path, tmp_path):
    lines = corpus.read_lines(path)
    secrets = corpus.load_secrets(lines, tmp_path)
    assert [line for line in lines if corpus.find_leak(line, secrets)] == []
    assert [line for line in lines if corpus.find_false_mask(line, secrets)] == []


def test_nothing_is_masked_in_real_source_code(tmp_path):
    lines = [line for path in corpus.LINE_FILES for line in corpus.read_lines(path)]
    secrets = corpus.load_secrets(lines, tmp_path)
    source_files = corpus.list_source_files()
    assert len(lines) > 200 and len(source_files) > 500
    assert list(corpus.find_masked_source_lines(secrets, source_files)) == []


@each_line_file
@pytest.mark.parametrize(("bom", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
async def test_no_secret_reaches_the_model_or_the_store(
    path, bom, line_end, chat, model, repo, home
):
    text = "\n".join(corpus.read_lines(path))
    (repo / ".env").write_bytes((bom + corpus.strip_labels(text).replace("\n", line_end)).encode())
    model.script(call("bash", command="cat .env; grep -n . .env"), say("Done."))
    await chat.send("Show @.env")
    stored = b"".join(file.read_bytes() for file in home.glob("pliant.db*"))
    observed = model.requests[-1].text + stored.decode(errors="replace")
    assert "[masked secret]" in chat.results[0].content
    assert [secret for secret in re.findall("«(.*?)»", text) if secret in observed] == []
