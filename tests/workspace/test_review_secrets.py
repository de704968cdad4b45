"""A review shows the exact bytes, and what it sends to the model is masked."""

import pytest

from pliant.api.secrets import MASK
from pliant.protocol.requests.drafts import Review
from pliant.testing import say
from tests.support import write_files


@pytest.mark.parametrize("action", ["comment", "rework"])
async def test_the_review_is_exact_and_the_quoted_hunk_is_masked(user, repo, action):
    write_files(repo, {".env": "DB_PASSWORD=sunshine\nAPI_TOKEN=Zq81Lm2Xw7Vb4Nc9\n"})
    await user.run_turn("cp .env copy.txt")
    (hunk,) = (await user.connection.request(Review(user.id))).files[0].hunks
    assert "sunshine" in hunk.diff and "Zq81Lm2Xw7Vb4Nc9" in hunk.diff
    user.model.script(say("Done."))
    if action == "comment":
        await user.send(f"/comment {hunk.id} Why Zq81Lm2Xw7Vb4Nc9?")
    else:
        write_files(repo, {"copy.txt": "conflict\n"})
        await user.send("/accept", "rework")
    await user.run_turn()
    sent = repr(user.model.requests)
    assert f"+DB_PASSWORD={MASK}" in sent
    assert "sunshine" not in sent and "Zq81Lm2Xw7Vb4Nc9" not in sent
