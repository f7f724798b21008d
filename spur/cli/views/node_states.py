"""Node states as sinfo shows and filters them."""

import re
from collections.abc import Callable
from functools import cache

from spur.cli.session import Failure
from spur.conf.schema import words

States = tuple[str, ...]
"""The base state, then flags."""

# The later ones are Slurm's states that no node of Spur's is ever in: they match none.
NAMES = """
    unknown down idle allocated mixed drained draining drain completing invalid_reg not_responding
    external future blocked cloud dynamic_future dynamic_norm fail maintenance planned power_down
    power_up powered_down powering_down powering_up reboot_issued reboot_requested reserved
""".split()  # noqa: SIM905

_SHORT = {
    "allocated": "alloc",
    "completing": "comp",
    "drained": "drain",
    "draining": "drng",
    "mixed": "mix",
    "unknown": "unk",
}
_ALIASES = {short: name for name, short in _SHORT.items() if short != "drain"} | {
    "boot": "reboot_requested",
    "reboot": "reboot_requested",
    "inval": "invalid_reg",
    "maint": "maintenance",
    "no_respond": "not_responding",
    "resv": "reserved",
    "plnd": "planned",
}
_RANKS = {
    "DOWN": 1,
    "IDLE": 2,
    "ALLOCATED": 3,
    "MIXED": 5,
    "INVALID_REG": 0x80,
    "DRAIN": 0x200,
    "COMPLETING": 0x400,
    "NOT_RESPONDING": 0x800,
}


def is_busy(states: States) -> bool:
    return states[0] in ("ALLOCATED", "MIXED") or "COMPLETING" in states


def is_out_of_service(states: States) -> bool:
    return states[0] in ("DOWN", "UNKNOWN") or "DRAIN" in states


@cache
def shown(states: States, *, short: bool) -> str:
    if "INVALID_REG" in states:
        return "inval"
    if "DRAIN" in states:
        name = "draining" if is_busy(states) else "drained"
    elif "COMPLETING" in states and states[0] in ("IDLE", "UNKNOWN"):
        name = "completing"
    else:
        name = states[0].lower()
    return (_SHORT.get(name, name) if short else name) + "*" * ("NOT_RESPONDING" in states)


def rank(states: States) -> int:
    return sum(_RANKS.get(state, 0) for state in states)


def parse_filter(text: str) -> Callable[[States], bool]:
    """Commas mean or; `+` and `&` mean and; `~` and `!` mean not."""
    if text.lower() == "all":
        return lambda _: True
    choices = [[_term(term) for term in re.split(r"[+&]", word)] for word in words(text.lower())]

    @cache
    def matches(states: States) -> bool:
        names = {state.lower() for state in states}
        names |= {"allocated"} if "mixed" in names else set()
        names |= {"draining" if is_busy(states) else "drained"} if "drain" in names else set()
        return any(all((name in names) is wanted for name, wanted in terms) for terms in choices)

    return matches


def _term(text: str) -> tuple[str, bool]:
    name = text.lstrip("~!")
    if (name := _ALIASES.get(name, name)) not in NAMES:
        raise Failure(f'Bad state string: "{text[:64]}" (see --helpstate)')
    return name, text[0] not in "~!"
