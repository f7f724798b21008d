"""The values that the options of sacct take. Parsers raise ValueError saying what fits."""

import datetime
import grp
import re

from spur.cli.accounting.lines import UNITS
from spur.cli.session import Failure
from spur.cli.users import uid_of
from spur.cli.values import job_words, parse_job_ref, parse_moment
from spur.cli.views.job_states import parse_states
from spur.conf.schema import words
from spur.conf.units import parse_count, parse_scaled
from spur.host.specs import JobRef

TIME_FORMATS = (
    "YYYY-MM-DD[THH:MM[:SS]]",
    "MMDD[YY][-HH:MM[:SS]], also with / or . between the parts of the date",
    "HH:MM[:SS][AM|PM], midnight, noon, fika, teatime: all of today",
    "today, now, now-2days, now-90minutes",
)

_LONGEST_DELIMITER = 32
_SHORT_DATE = re.compile(r"([0-9]{2})[/.]?([0-9]{2})(?:[/.]?([0-9]{2}))?(?:-([0-9:]{4,8}))?")
_LONG_DATE = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})[- ]([0-9:]{4,8})")


def job_refs(text: str) -> tuple[JobRef, ...]:
    if not (items := job_words(text)):
        raise ValueError("expected a job id")
    return tuple(map(parse_job_ref, items))


def names(text: str) -> tuple[str, ...]:
    if not (found := words(text)):
        raise ValueError("expected a name")
    return found


def uids(text: str) -> tuple[int, ...]:
    found = {name: uid_of(name) for name in names(text)}
    if unknown := [name for name, uid in found.items() if uid is None]:
        raise Failure(f"Invalid user id: {unknown[0][:64]}")
    return tuple(uid for uid in found.values() if uid is not None)


def gids(text: str) -> tuple[int, ...]:
    return tuple(map(_gid, names(text)))


def states(text: str) -> tuple[str, ...]:
    return tuple(sorted(parse_states(",".join(names(text)))))


def counts(text: str) -> tuple[int, int]:
    least, _, most = text.partition("-")
    return min(parse_scaled(least), 1 << 40), min(parse_scaled(most or least), 1 << 40)


def unit(text: str) -> str:
    if len(text) != 1 or text.upper() not in UNITS:
        raise ValueError("expected K, M, G, T or P")
    return text.upper()


def delimiter(text: str) -> str:
    if len(text) > _LONGEST_DELIMITER:
        raise ValueError(f"expected at most {_LONGEST_DELIMITER} characters")
    return text


def past_moment(text: str) -> float | None:
    """None is now, by the controller's clock."""
    if text.lower() == "now":
        return None
    if match := _SHORT_DATE.fullmatch(text):
        year = f"20{match[3]}" if match[3] else datetime.date.today().year
        text = f"{year}-{match[1]}-{match[2]}T{match[4] or '00:00'}"
    elif match := _LONG_DATE.fullmatch(text):
        text = f"{match[1]}T{match[2]}"
    return parse_moment(text, past=True)


def _gid(name: str) -> int:
    try:
        return parse_count(name, 0, 1 << 32) if name.isdecimal() else grp.getgrnam(name).gr_gid
    except (KeyError, ValueError):
        raise Failure(f"Invalid group id: {name[:64]}") from None
