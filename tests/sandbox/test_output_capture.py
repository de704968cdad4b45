"""Output is capped and masked, however it is split into chunks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pliant.api.secrets import MASK
from pliant.core.services.secret_masker import SecretMasker
from pliant.core.shell.output_buffer import HEAD_BYTES, TAIL_BYTES, LiveOutput, OutputBuffer

SECRET = "QZXJ-KVWQ-ZJXK"
_WORDS = st.lists(st.sampled_from([SECRET, "a", "é日", "\n", "\x1b[31m", "QZ "]), max_size=12)


@pytest.fixture
def secrets(tmp_path):
    masker = SecretMasker(tmp_path)
    masker.add_value(SECRET)
    return masker


@given(words=_WORDS, size=st.integers(1, 20))
def test_chunked_output_equals_whole_output(secrets, words, size):
    data, live_chunks, read_chunks = "".join(words).encode(), [], []
    live, capture = LiveOutput(secrets, live_chunks.append), OutputBuffer(secrets)
    for start in range(0, len(data), size):
        live.append(data[start : start + size])
        live.flush()
        capture.append(data[start : start + size])
        read_chunks.append(capture.take_text())
    live.flush(is_final=True)
    expected = data.decode().replace("\x1b[31m", "").replace(SECRET, MASK)
    assert "".join(live_chunks) == expected
    assert "".join(read_chunks) + capture.get_text() == expected


@given(shift=st.integers(0, len(SECRET)), copies=st.integers(3000, 9000))
def test_no_part_of_a_secret_is_left_where_long_output_is_cut(secrets, shift, copies):
    live_chunks = []
    live, capture = LiveOutput(secrets, live_chunks.append), OutputBuffer(secrets)
    for sink in (live, capture):
        sink.append(("." * shift + f"{SECRET} " * copies + "." * shift).encode())
    live.flush(is_final=True)
    assert not set(SECRET) & set(capture.get_text() + live_chunks[0])
    assert len(capture.get_text()) < 1.1 * (HEAD_BYTES + TAIL_BYTES)


def test_progress_bar_keeps_its_last_state_and_invalid_bytes_are_replaced(secrets):
    capture = OutputBuffer(secrets)
    capture.append(b"10%\r50%\r100%\r\n\x1b]0;title\x07caf\xe9\0\n")
    assert capture.get_text() == "100%\ncaf\ufffd\ufffd\n"
