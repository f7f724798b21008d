"""Which changes to jobs and nodes are events, and who may see them."""

from collections.abc import Callable

from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.readings import Change, JobChange, NodeChange, ReadEvents
from spur.host.records import Changes, Job, Node, Phase, Service
from spur.host.shell.event_log import EventLog
from spur.host.shell.history.selection import NamedJobs
from spur.host.specs import User

_NODE_STATES = {service: service.name.replace("_AND_", "+") for service in Service}


class ChangeWatcher:
    def __init__(self, world: World, stored: Changes, log: EventLog) -> None:
        """What recovery has made of the `stored` rows counts as change too."""
        self._world, self._log, self._is_watching = world, log, False
        state = world.state
        state.nodes.watch(self._node_changed)
        state.jobs.watch(self._job_changed)
        self._is_watching = True
        for name, node in state.nodes.changed.items():
            self._node_changed(stored.nodes.get(name), node)
        for job_id, job in state.jobs.changed.items():
            self._job_changed(stored.jobs.get(job_id), job)

    def _job_changed(self, old: Job | None, new: Job | None) -> None:
        if not (new and self._is_watching):
            return
        state, previous = new.state, old.state if old else ""
        if old and state == previous and old.hold is new.hold and old.restarts == new.restarts:
            return
        is_plain_wait = new.phase is Phase.PENDING and not new.hold  # Its reason is not stored.
        self._log.add(
            JobChange(
                self._log.next_number,
                self._world.now,
                new.id,
                new.sluid,
                state,
                previous,
                "" if is_plain_wait or new.reason == "None" else new.reason,
                new.user.uid,
                new.user.name,
                new.spec.name,
                new.node_list,
                new.status,
                new.restarts,
                new.group[0] if new.group else 0,
                new.array_id,
                new.array_task,
                new.array_tasks,
            )
        )

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if not self._is_watching or not (node := new or old):
            return
        if not (old and new) or (old.service, old.reason) != (new.service, new.reason):
            state = _NODE_STATES[new.service] if new else "REMOVED"
            previous = _NODE_STATES[old.service] if old else ""
            # An update sets the reason first, and the state then.
            if old and old.service is not node.service and (half := self._log.take_back(node.name)):
                previous = half.previous
            number = self._log.next_number
            self._log.add(
                NodeChange(number, self._world.now, node.name, state, previous, node.reason)
            )


def wanted_by(world: World, user: User, request: ReadEvents) -> Callable[[Change], bool]:
    if request.job and request.job.step_id is not None:
        raise Refusal(ErrorCode.NOT_SUPPORTED, "steps have no events")
    named = request.job and NamedJobs([request.job])
    only_own, hides_nodes = world.only_sees_own(user), world.only_sees_own(user, "nodes")

    def is_wanted(change: Change) -> bool:
        if isinstance(change, NodeChange):
            return not (named or hides_nodes)
        if only_own and change.uid != user.uid:
            return False
        return not named or bool(named.refs_to(change))

    return is_wanted
