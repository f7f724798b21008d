"""What a history plugin keeps, and is asked."""

from typing import Protocol

from spur.conf.model import Value


class RunRecord(Value, frozen=True):
    pass


class StepRecord(Value, frozen=True):
    pass


class HistoryQuery(Value, frozen=True):
    pass


class History(Protocol):
    pass
