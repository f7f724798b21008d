"""The state machines of jobs, steps and nodes. A pair that is not listed cannot happen."""

import enum
from collections.abc import Mapping
from typing import TypeVar

from spur.host.records import Phase, Service, StepPhase

State = TypeVar("State", bound=enum.Enum)
Happening = TypeVar("Happening", bound=enum.Enum)


class JobEvent(enum.Enum):
    ALLOCATED = enum.auto()
    CONFIGURED = enum.auto()
    ENDED = enum.auto()
    RELEASED = enum.auto()
    REQUEUED = enum.auto()


class StepEvent(enum.Enum):
    TERMINATED = enum.auto()


class NodeEvent(enum.Enum):
    DRAINED = enum.auto()
    UNDRAINED = enum.auto()
    DOWNED = enum.auto()
    RESUMED = enum.auto()
    RETURNED = enum.auto()


JOBS: Mapping[Phase, Mapping[JobEvent, Phase]] = {
    Phase.PENDING: {JobEvent.ALLOCATED: Phase.CONFIGURING, JobEvent.ENDED: Phase.FINISHED},
    Phase.CONFIGURING: {JobEvent.CONFIGURED: Phase.RUNNING, JobEvent.ENDED: Phase.COMPLETING},
    Phase.RUNNING: {JobEvent.ENDED: Phase.COMPLETING},
    Phase.COMPLETING: {JobEvent.RELEASED: Phase.FINISHED, JobEvent.REQUEUED: Phase.PENDING},
    Phase.FINISHED: {JobEvent.REQUEUED: Phase.PENDING},
}

STEPS: Mapping[StepPhase, Mapping[StepEvent, StepPhase]] = {
    StepPhase.RUNNING: {StepEvent.TERMINATED: StepPhase.TERMINATING},
    StepPhase.TERMINATING: {},
}

NODES: Mapping[Service, Mapping[NodeEvent, Service]] = {
    Service.UP: {NodeEvent.DRAINED: Service.DRAIN, NodeEvent.DOWNED: Service.DOWN},
    Service.DRAIN: {
        NodeEvent.DRAINED: Service.DRAIN,
        NodeEvent.UNDRAINED: Service.UP,
        NodeEvent.DOWNED: Service.DOWN_AND_DRAIN,
        NodeEvent.RESUMED: Service.UP,
    },
    Service.DOWN: {
        NodeEvent.DRAINED: Service.DOWN_AND_DRAIN,
        NodeEvent.DOWNED: Service.DOWN,
        NodeEvent.RESUMED: Service.UP,
        NodeEvent.RETURNED: Service.UP,
    },
    Service.DOWN_AND_DRAIN: {
        NodeEvent.DRAINED: Service.DOWN_AND_DRAIN,
        NodeEvent.UNDRAINED: Service.DOWN,
        NodeEvent.DOWNED: Service.DOWN_AND_DRAIN,
        NodeEvent.RESUMED: Service.UP,
        NodeEvent.RETURNED: Service.DRAIN,
    },
}


class BrokenInvariant(Exception):
    """A fault in Spur itself. The controller stops before any of it is committed."""


def after(
    table: Mapping[State, Mapping[Happening, State]], state: State, event: Happening
) -> State:
    if event not in table[state]:
        raise BrokenInvariant(f"{event} cannot happen in state {state.name}")
    return table[state][event]
