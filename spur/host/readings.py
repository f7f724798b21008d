"""Requests for history, live figures and events, which the shell answers beside the core."""

from spur.conf.model import Value


class ReadHistory(Value, frozen=True, tag=True):
    pass


class PastRuns(Value, frozen=True, tag=True):
    pass


ReadingRequest = ReadHistory
ReadingAnswer = PastRuns
