"""`--constraint` expressions: features joined by `&` or `,` and `|`, grouped by parentheses.

In square brackets `|` lists alternatives, of which all the job's nodes must meet the same one.
`FEATURE*N` asks for N nodes with the feature, and leaves the job's other nodes free.
"""

import re
from collections.abc import Mapping

from spur.conf.model import Value
from spur.host.errors import ErrorCode, Refusal

MAX_DEPTH = 16
MAX_ALTERNATIVES = 64
MAX_COUNTS = 32

_TOKEN = re.compile(r"[&,|()\[\]]|\*?[^&,|()\[\]*\s]+|\*")
_CLOSERS = {"(": ")", "[": "]"}
_ANY_NODE = -1


class Choice(Value, frozen=True):
    """Nodes that a job would take, and how many must be from each of some sets."""

    nodes: int
    quotas: tuple[tuple[int, int], ...] = ()


def choices_for(constraint: str, nodes_with: Mapping[str, int]) -> list[Choice]:
    """One for each alternative. As in Slurm, operators apply from left to right."""
    return _Reader(constraint, nodes_with).expression(closer="", depth=0)


class _Reader:
    def __init__(self, text: str, nodes_with: Mapping[str, int]) -> None:
        self._tokens, self._nodes_with = ["", *reversed(_TOKEN.findall(text))], nodes_with

    def expression(self, closer: str, depth: int) -> list[Choice]:
        choices = self._operand(depth)
        while (operator := self._next()) in ("&", ",", "|"):
            others = self._operand(depth)
            if operator == "|" and closer == "]":
                choices = choices + others
            else:
                choices = [_joined(a, operator, b) for a in choices for b in others]
            if len(choices) > MAX_ALTERNATIVES:
                raise _invalid(f"it has over {MAX_ALTERNATIVES} alternatives")
            if sum(len(choice.quotas) for choice in choices) > MAX_COUNTS:
                raise _invalid(f"its alternatives have over {MAX_COUNTS} counts")
        if operator != closer:
            raise _invalid("it is not a well-formed expression")
        return choices

    def _operand(self, depth: int) -> list[Choice]:
        token = self._next()
        if token in _CLOSERS:
            if depth == MAX_DEPTH:
                raise _invalid(f"it nests over {MAX_DEPTH} deep")
            choices = self.expression(_CLOSERS[token], depth + 1)
        elif token in self._nodes_with:
            choices = [Choice(self._nodes_with[token])]
        else:
            raise Refusal(ErrorCode.INVALID_FEATURE, f"no node has the feature {token[:64]!r}")
        if not self._tokens[-1].startswith("*"):
            return choices
        if not re.fullmatch(r"\*[1-9][0-9]{0,5}", count := self._next()):
            raise _invalid("`*` needs a number of nodes after it")
        if any(choice.quotas for choice in choices):
            raise _invalid("it counts what is counted already")
        return [Choice(_ANY_NODE, ((choice.nodes, int(count[1:])),)) for choice in choices]

    def _next(self) -> str:
        return self._tokens.pop() if len(self._tokens) > 1 else ""


def _joined(first: Choice, operator: str, second: Choice) -> Choice:
    quotas = first.quotas + second.quotas
    if operator == "|" and quotas:
        raise _invalid("`|` between counts needs square brackets")
    nodes = first.nodes | second.nodes if operator == "|" else first.nodes & second.nodes
    return Choice(nodes, quotas)


def _invalid(detail: str) -> Refusal:
    return Refusal(ErrorCode.INVALID_FEATURE, f"the constraint cannot be used: {detail}")
