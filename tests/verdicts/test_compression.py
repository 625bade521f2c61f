import gzip
import random
import tracemalloc
import zlib

import brotli
import pytest

from delivery.verdicts import INSPECT_BYTES, Cause, decompress, judge
from delivery.verdicts.compression import zstd
from tests.verdicts.support import NOW

CODINGS = {
    "gzip": ("gzip", gzip.compress),
    "deflate": ("deflate", zlib.compress),
    "bare-deflate": ("deflate", lambda plain: zlib.compress(plain, wbits=-zlib.MAX_WBITS)),
    "br": ("br", lambda plain: brotli.compress(plain, quality=2)),
    "zstd": ("zstd", zstd.compress),
    "stacked": ("GZIP, identity, zstd", lambda plain: zstd.compress(gzip.compress(plain))),
}
REFUSAL = b'{"error":{"code":"insufficient_quota"}}'

each_coding = pytest.mark.parametrize(("coding", "compress"), CODINGS.values(), ids=CODINGS)


def labelled(coding):
    return [(b"Content-Encoding", coding.encode())]


@each_coding
def test_a_compressed_refusal_is_read(coding, compress):
    assert judge(429, labelled(coding), compress(REFUSAL), now=NOW).cause is Cause.QUOTA_SPENT


@each_coding
def test_a_cut_body_gives_its_beginning(coding, compress):
    plain = random.Random(1).randbytes(400_000).hex().encode()
    packed = compress(plain)
    start = decompress(labelled(coding), packed[: len(packed) * 3 // 4], len(plain))
    assert len(start) > len(plain) // 2
    assert plain.startswith(start)


@each_coding
def test_a_bomb_is_opened_no_further_than_the_limit(coding, compress):
    bomb = compress(bytes(32_000_000))
    tracemalloc.start()
    try:
        plain = decompress(labelled(coding), bomb, INSPECT_BYTES)
        nothing = decompress(labelled(coding), bomb, 0)
        cause = judge(429, labelled(coding), bomb, now=NOW).cause
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (plain, nothing, cause) == (bytes(INSPECT_BYTES), b"", Cause.RATE_LIMITED)
    assert peak < 16 * INSPECT_BYTES


@pytest.mark.parametrize("coding", ["gzip", "zstd", "unheard-of", ""])
def test_a_mislabelled_body_is_kept(coding):
    assert decompress(labelled(coding), REFUSAL, 20) == REFUSAL[:20]
