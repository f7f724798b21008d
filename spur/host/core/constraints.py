"""`--constraint` expressions: features joined by `&` or `,` and `|`, grouped by parentheses.

In square brackets `|` lists alternatives, of which all the job's nodes must meet the same one.
"""

import re
from collections.abc import Iterator, Mapping

from spur.host.errors import ErrorCode, Refusal

MAX_DEPTH = 16
MAX_ALTERNATIVES = 64

_TOKEN = re.compile(r"[&,|()\[\]]|[^&,|()\[\]\s]+")
_CLOSERS = {"(": ")", "[": "]"}

Features = Mapping[str, int]


def nodes_matching(constraint: str, nodes_with: Features) -> list[int]:
    """The set of nodes for each alternative. As in Slurm, operators apply from left to right."""
    if "*" in constraint:
        raise Refusal(ErrorCode.NOT_SUPPORTED, "--constraint does not take FEATURE*COUNT")
    return _expression(iter(_TOKEN.findall(constraint)), nodes_with, closer="", depth=0)


def _expression(tokens: Iterator[str], nodes_with: Features, closer: str, depth: int) -> list[int]:
    sets = _operand(tokens, nodes_with, depth)
    while (operator := next(tokens, "")) in ("&", ",", "|"):
        others = _operand(tokens, nodes_with, depth)
        if operator == "|" and closer == "]":
            sets = sets + others
        else:
            sets = [a | b if operator == "|" else a & b for a in sets for b in others]
        if len(sets) > MAX_ALTERNATIVES:
            raise _invalid(f"--constraint has over {MAX_ALTERNATIVES} alternatives")
    if operator != closer:
        raise _invalid("--constraint is not a well-formed expression")
    return sets


def _operand(tokens: Iterator[str], nodes_with: Features, depth: int) -> list[int]:
    token = next(tokens, "")
    if token in _CLOSERS:
        if depth == MAX_DEPTH:
            raise _invalid(f"--constraint nests over {MAX_DEPTH} deep")
        return _expression(tokens, nodes_with, _CLOSERS[token], depth + 1)
    if token not in nodes_with:
        raise _invalid(f"no node has the feature {token[:64]!r}")
    return [nodes_with[token]]


def _invalid(detail: str) -> Refusal:
    return Refusal(ErrorCode.INVALID_FEATURE, detail)
