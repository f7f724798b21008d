"""Numbers, sizes and durations as Slurm spells them. Parsers raise ValueError saying what fits."""

import re

UNLIMITED = 0xFFFFFFFF
MAX_COUNT = 2**31 - 1

_NO_LIMIT = ("unlimited", "infinite", "-1")
_DURATION = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")
_SIZE = re.compile(r"([0-9]{1,15})(?:([kmgt])b?)?", re.IGNORECASE)
_SCALED = re.compile(r"([0-9]{1,15})([kmgtp]?)", re.IGNORECASE)


def parse_count(text: str, least: int = 0, most: int = MAX_COUNT) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", text) or not least <= int(text) <= most:
        raise ValueError(f"expected a whole number from {least} to {most}")
    return int(text)


def parse_limit(text: str) -> int:
    return UNLIMITED if text.lower() in _NO_LIMIT else parse_count(text)


def parse_scaled(text: str) -> int:
    """A count with an optional suffix from K to P, in powers of 1024."""
    if not (match := _SCALED.fullmatch(text)):
        raise ValueError("expected a whole number, optionally followed by K, M or G")
    return int(match[1]) << 10 * " kmgtp".index(match[2].lower() or " ")


def parse_flag(text: str) -> bool:
    if text.lower() in ("yes", "true", "up", "1"):
        return True
    if text.lower() in ("no", "false", "down", "0"):
        return False
    raise ValueError("expected YES or NO")


def parse_mib(text: str) -> int:
    """A size such as `4000`, `4G` or `512KB`, in MiB, rounded up."""
    if match := _SIZE.fullmatch(text):
        kib = int(match[1]) << 10 * "kmgt".index((match[2] or "m").lower())
        if (mib := -(-kib // 1024)) <= MAX_COUNT:
            return mib
    raise ValueError("expected a whole size such as 4000, 800M or 4G")


def parse_mib_limit(text: str) -> int:
    """Zero means no limit."""
    return 0 if text.lower() in _NO_LIMIT else parse_mib(text)


def parse_minutes(text: str) -> int:
    """A time limit in minutes, rounded up; zero means no limit."""
    if text.lower() in _NO_LIMIT:
        return UNLIMITED
    if match := _DURATION.fullmatch(text):
        fields = [int(field) for field in match[2].split(":")]
        starts_at_hours = match[1] is not None or len(fields) == 3
        scales = (3600, 60, 1) if starts_at_hours else (60, 1)
        seconds = int(match[1] or 0) * 86400 + sum(map(int.__mul__, fields, scales))
        if (minutes := -(-seconds // 60)) <= MAX_COUNT:
            return minutes or UNLIMITED
    raise ValueError("expected minutes, [days-]hours:minutes:seconds or UNLIMITED")


def format_duration(seconds: int) -> str:
    """`[days-]hh:mm:ss`, as scontrol prints it."""
    days, hours = divmod(seconds // 3600, 24)
    clock = f"{hours:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{days}-{clock}" if days else clock


def format_brief_duration(seconds: int) -> str:
    """Without leading zeros, as squeue and sinfo print it."""
    if seconds >= 86400:
        return format_duration(seconds)
    if seconds >= 3600:
        return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{seconds // 60}:{seconds % 60:02}"


def format_mib(mib: int) -> str:
    """In the largest unit that leaves a whole or half number."""
    size, unit = float(mib), 0
    while size >= 1024 and size % 512 == 0:
        size, unit = size / 1024, unit + 1
    return f"{size:.{0 if size.is_integer() else 2}f}{'MGTP'[unit]}" if mib else "0"
