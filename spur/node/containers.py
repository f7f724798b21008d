"""The node's calls of the containment hooks."""

import logging
import os
from collections.abc import Collection

from spur.host.containment import CannotContain, ContainedNode, ContainedStep, Container
from spur.host.errors import CannotRun
from spur.host.node_messages import Launch, StepKey
from spur.node import hardware
from spur.node.step_plugins import step_hooks
from spur.node.tasks import CannotStart, NodeFacts

_log = logging.getLogger(__name__)


def prepare(facts: NodeFacts, cpus_to_hold: int) -> None:
    """In spurd, before it starts any process. Raises CannotRun."""
    if cpus_to_hold > (usable := len(os.sched_getaffinity(0))):
        _log.warning(
            "slurm.conf gives this node %d CPUs and spurd may use %d, so jobs will share them",
            cpus_to_hold,
            usable,
        )
    for plugin in step_hooks().implementers(hook := "prepare_containment"):
        try:
            step_hooks().function(plugin, hook)({"node": _node(facts)})
        except Exception as error:
            raise CannotRun(_explained(plugin, error)) from error


def clear(facts: NodeFacts, running: Collection[StepKey]) -> None:
    """In spurd."""
    for plugin in step_hooks().implementers(hook := "clear_containment"):
        try:
            step_hooks().function(plugin, hook)({"node": _node(facts), "running": tuple(running)})
        except Exception as error:
            _log.error("%s", _explained(plugin, error))


def contain(facts: NodeFacts, launch: Launch, containers: list[Container]) -> None:
    """Raises CannotStart. Even then, what it has added to `containers` is to be released."""
    cpu_map: tuple[tuple[int, ...], ...] = ()
    if claim := launch.claim:
        shape = hardware.Layout(claim.sockets, claim.cores_per_socket, claim.cpus_per_core)
        cpu_map = hardware.cpu_map(shape)
    identity = launch.job_id, launch.sluid, launch.step_id
    step = ContainedStep(_node(facts), *identity, bool(launch.script), launch.ranks, claim, cpu_map)
    for plugin in step_hooks().implementers(hook := "contain_step"):
        try:
            if container := step_hooks().function(plugin, hook)({"step": step}):
                containers.append(container)
        except Exception as error:
            raise CannotStart(_explained(plugin, error)[:400]) from error


def _node(facts: NodeFacts) -> ContainedNode:
    return ContainedNode(facts.name, facts.spool_dir, facts.memory_mib)


def _explained(plugin: str, error: Exception) -> str:
    if isinstance(error, CannotContain):
        return str(error)
    return f"{plugin}: {error if isinstance(error, OSError) else repr(error)}"
