"""How a `file()` source decodes its contents."""

import pytest

from tests.support import write_files


@pytest.mark.parametrize("charset", ["latin-1", "utf-16", "utf-16-le"])
async def test_file_source_reports_non_utf_8_content(viewer, repo, charset):
    write_files(repo, {"a.csv": "thé\n".encode(charset)})
    await viewer.mount("def view(): return repr((file('a.csv').ok, file('a.csv').error))")
    assert viewer.text.startswith("(False, ") and "not UTF-8" in viewer.text


async def test_file_tail_tolerates_truncated_character(viewer, repo):
    write_files(repo, {"a.log": "one\nthé".encode()[:-1]})
    await viewer.mount("def view(): return file('a.log', tail=2).rows[0]")
    assert (viewer.text, viewer.frame.notes) == ("one", [])
