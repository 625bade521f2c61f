"""Undoes Content-Encoding, with a bound on what comes out."""

import sys
import zlib
from collections.abc import Callable

import brotli  # type: ignore[import-untyped]

from delivery.verdicts.headers import header
from delivery.verdicts.verdict import Headers

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MOST_LAYERS = 3
# 8 MB, the largest window that RFC 9659 lets an HTTP sender use.
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 23}


def decompress(headers: Headers, body: bytes, limit: int) -> bytes:
    """Up to `limit` bytes of the plain body. One that is not what its label says is kept as is."""
    if limit <= 0:
        return b""
    codings = header(headers, b"content-encoding").lower().split(b",")[-_MOST_LAYERS:]
    for coding in reversed(codings):
        if decode := _DECODERS.get(coding.strip()):
            try:
                body = decode(body, limit)
            except (zlib.error, brotli.error, zstd.ZstdError):
                break
    return body[:limit]


def _gzip(body: bytes, limit: int) -> bytes:
    return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(body, limit)


def _deflate(body: bytes, limit: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(body, limit)
    except zlib.error:
        # RFC 9110 warns that some servers leave out the zlib wrapper.
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(body, limit)


def _brotli(body: bytes, limit: int) -> bytes:
    decompressor = brotli.Decompressor()
    plain = bytearray(decompressor.process(body, output_buffer_limit=limit))
    # From a cut body, each call hands over one buffer's worth.
    while len(plain) < limit and not decompressor.is_finished():
        if not (more := decompressor.process(b"", output_buffer_limit=limit - len(plain))):
            break
        plain += more
    return bytes(plain)


def _zstd(body: bytes, limit: int) -> bytes:
    return zstd.ZstdDecompressor(options=_ZSTD_OPTIONS).decompress(body, limit)


_DECODERS: dict[bytes, Callable[[bytes, int], bytes]] = {
    b"gzip": _gzip,
    b"x-gzip": _gzip,
    b"deflate": _deflate,
    b"br": _brotli,
    b"zstd": _zstd,
}
