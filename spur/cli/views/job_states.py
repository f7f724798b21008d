"""Slurm's job states, in squeue's order, with their short forms."""

from spur.cli.session import Failure
from spur.conf.schema import words

SHORT_NAMES = {
    "BOOT_FAIL": "BF",
    "CANCELLED": "CA",
    "COMPLETED": "CD",
    "CONFIGURING": "CF",
    "COMPLETING": "CG",
    "DEADLINE": "DL",
    "EXPEDITING": "EX",
    "FAILED": "F",
    "NODE_FAIL": "NF",
    "OUT_OF_MEMORY": "OOM",
    "PENDING": "PD",
    "PREEMPTED": "PR",
    "RUNNING": "R",
    "RESV_DEL_HOLD": "RD",
    "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH",
    "REQUEUED": "RQ",
    "RESIZING": "RS",
    "REVOKED": "RV",
    "SUSPENDED": "S",
    "SPECIAL_EXIT": "SE",
    "SIGNALING": "SI",
    "STAGE_OUT": "SO",
    "STOPPED": "ST",
    "TIMEOUT": "TO",
}
_LONG_NAMES = {name: long for long, short in SHORT_NAMES.items() for name in (long, short)}


def parse_states(text: str) -> set[str]:
    """States that no job of Spur's is ever in are accepted too, and match none."""
    states: set[str] = set()
    for word in words(text):
        if word.upper() == "ALL":
            states |= SHORT_NAMES.keys()
        elif word.upper() in _LONG_NAMES:
            states.add(_LONG_NAMES[word.upper()])
        else:
            valid = ",".join(SHORT_NAMES).lower()
            raise Failure(f"Invalid job state specified: {word[:64]} (valid: {valid})")
    return states
