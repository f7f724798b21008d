"""How a plugin helps the tasks of an MPI program to find each other.

The plugin runs in the step's supervisor on each node, as root, and so must never block or trust
what a task says. If it raises, the step is aborted.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol


class MpiStep(Protocol):
    """One node's part of a step."""

    kind: str
    """What `--mpi` or MpiDefault names."""
    name: str
    """Such as `7.0`."""
    task_count: int
    ranks: tuple[int, ...]
    """Of the tasks on this node."""

    def gather(self, part: bytes) -> None:
        """Offer up to 16 MiB. Once every node has, each server's `gathered` is called."""

    def abort(self, why: str) -> None:
        """Tell the user, and kill the step's tasks on all nodes."""


class MpiServer(Protocol):
    def open_for(self, rank: int) -> tuple[Sequence[int], Mapping[str, str]]:
        """Descriptors for a task to inherit, which the supervisor closes, and its variables."""

    def readers(self) -> Mapping[int, Callable[[], None]]:
        """The descriptors to watch just now, and what to do when each is readable."""

    def gathered(self, parts: Sequence[bytes]) -> None:
        """What the nodes have offered, in their order."""

    def task_ended(self, rank: int, status: int) -> None:
        """With its wait status."""
