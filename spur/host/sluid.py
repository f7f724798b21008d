"""A SLUID names one run of a job: 12 bits of cluster, 42 of Unix milliseconds, 10 of sequence."""

import zlib

_DIGITS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_PAIRS = [first + second for first in _DIGITS for second in _DIGITS]


def next_sluid(cluster_name: str, last: int, now: float) -> int:
    """A SLUID later than `last`, even if the clock has gone back."""
    cluster = 2 + zlib.crc32(cluster_name.encode()) % 4094
    return cluster << 52 | max(int(now * 1000) << 10, last % (1 << 52) + 1)


def parse_sluid(text: str) -> int | None:
    if (
        len(text) != 14
        or text[0] not in "sS"
        or not set(digits := text[1:].upper()) <= set(_DIGITS)
    ):
        return None
    sluid = sum(_DIGITS.index(digit) << 5 * place for place, digit in enumerate(reversed(digits)))
    return sluid if sluid < 1 << 64 else None


def format_sluid(sluid: int) -> str:
    pairs = [_PAIRS[sluid >> shift & 1023] for shift in (50, 40, 30, 20, 10, 0)]
    return f"s{_DIGITS[sluid >> 60]}{''.join(pairs)}"
