from hypothesis import given, settings
from hypothesis import strategies as st

from eventd.core.envelope import BOM
from eventd.core.framing import LineFramer
from eventd.core.model import Refused

LIMIT = 12
pieces = st.sampled_from([b"\n", b"\r\n", b" ", b"{", b"{}", b"x" * 5, b"\xff", BOM])


def framed(chunks):
    framer = LineFramer(LIMIT)
    lines = []
    for chunk in chunks:
        lines += framer.feed(chunk)
        assert framer.partial_bytes <= LIMIT + 4
    lines += framer.finish()
    return [line.error if isinstance(line, Refused) else line.strip() for line in lines]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(pieces, max_size=30).map(b"".join), st.integers(1, 40))
def test_lines_do_not_depend_on_how_the_stream_is_cut(stream, size):
    lines = [line.removeprefix(BOM).removesuffix(b"\r") for line in stream.split(b"\n")]
    expected = ["EventTooLarge" if len(line) > LIMIT else line.strip() for line in lines]
    chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
    assert framed(chunks) == [line for line in expected if line]


def test_an_abandoned_line_is_answered_in_its_place():
    framer = LineFramer(LIMIT)
    refusal = Refused("EventTooLarge", "no room")
    assert framer.feed(b"{1}\n{2") == [b"{1}\n"]
    framer.abandon(refusal)
    assert framer.feed(b"22}\n{3}\n") == [refusal, b"{3}\n"]
