"""What the controller has counted since it started, or since `sdiag --reset`."""

from msgspec import Struct


class Timing(Struct):
    count: int = 0
    total_s: float = 0
    longest_s: float = 0
    last_s: float = 0

    def add(self, seconds: float) -> None:
        self.count, self.total_s = self.count + 1, self.total_s + seconds
        self.longest_s, self.last_s = max(self.longest_s, seconds), seconds

    @property
    def mean_s(self) -> float:
        return self.total_s / (self.count or 1)


class HookFigures(Struct):
    calls: Timing
    failures: int = 0
    retries: int = 0


class Statistics(Struct, tag=True):
    now: float
    since: float
    cycles: Timing
    """The core's steps, in each of which it takes requests and schedules."""
    commits: Timing
    jobs: dict[str, int] = {}
    """How many have been `submitted`, `started`, `completed`, `canceled` and `failed`."""
    jobs_pending: int = 0
    jobs_running: int = 0
    queue_length: int = 0
    """The pending jobs that only wait for room."""
    hooks: dict[str, HookFigures] = {}
    hooks_outstanding: int = 0
    requests_by_type: dict[str, int] = {}
    requests_by_user: dict[str, int] = {}
