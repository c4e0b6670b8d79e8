"""Finite-field groups for servers, from their formulas."""

import base64
from math import factorial
from tempfile import NamedTemporaryFile

from OpenSSL import SSL

_GUARD_BITS = 128


def dh_parameters(bits: int) -> bytes:
    """As PEM: ffdhe2048 (RFC 7919, A.1), or the 1,024 bits of Oakley's second group (RFC 2409, 6.2)."""
    one = 1 << bits - 130 + _GUARD_BITS
    if bits == 2048:
        digits, offset = sum(one // factorial(n) for n in range(400)), 560316
    else:  # Machin's formula for pi
        arctangents = (sum((-1) ** n * (one // x ** (2 * n + 1) // (2 * n + 1)) for n in range(300)) for x in (5, 239))
        digits, offset = 16 * next(arctangents) - 4 * next(arctangents), 129093
    prime = 2**bits - 2 ** (bits - 64) + ((digits >> _GUARD_BITS) + offset) * 2**64 - 1
    der = _tagged(0x30, _tagged(0x02, prime.to_bytes(bits // 8 + 1)) + b"\x02\x01\x02")
    return b"-----BEGIN DH PARAMETERS-----\n" + base64.encodebytes(der) + b"-----END DH PARAMETERS-----\n"


def use_dh_group(context: SSL.Context, bits: int) -> None:
    with NamedTemporaryFile() as file:
        file.write(dh_parameters(bits))
        file.flush()
        context.load_tmp_dh(file.name)


def _tagged(tag: int, value: bytes) -> bytes:
    """DER, for values of 128 bytes and more."""
    width = (len(value).bit_length() + 7) // 8
    return bytes([tag, 0x80 | width]) + len(value).to_bytes(width) + value
