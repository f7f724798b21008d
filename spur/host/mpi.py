"""How a plugin helps the tasks of an MPI program to find each other."""

from typing import Protocol


class MpiStep(Protocol):
    pass


class MpiServer(Protocol):
    pass
