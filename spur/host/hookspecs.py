"""The hooks that plugins implement. This file is their reference.

An implementation takes only the arguments that it needs. Plugins are called in configured order,
and where a hook has one result, the first answer that is not None wins.

*Decisions* run inside the controller, so they must be quick and do no I/O. One that raises Refusal
refuses the request; any other exception fails that operation alone, naming the plugin.

*Actions* run in a process of their own, under a deadline, once the call is on record. A restart
repeats a call that was under way, so they must be idempotent.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pluggy

from spur.conf.model import NodeConfig
from spur.host.placement import ClusterView, Demand, Device, DeviceDemand, Share
from spur.host.records import Job
from spur.host.specs import Resources
from spur.host.store import Store

hookspec = pluggy.HookspecMarker("spur")
hookimpl = pluggy.HookimplMarker("spur")


@hookspec
def check_config() -> Sequence[str] | None:
    """Say what keeps this plugin from working. Called at start and by `spur config check`."""


@hookspec(firstresult=True)
def open_store(discard: bool) -> Store | None:
    """Open the controller's durable state. With `discard`, set what is there aside first."""


@hookspec(firstresult=True)
def select_nodes(demand: Demand, candidates: int, cluster: ClusterView) -> Sequence[Share] | None:
    """Decision: propose shares on nodes among `candidates`, or none if there is no room.

    The host may be asking only whether a job could fit, so mark nothing as used. It checks every
    proposal against its ledger.
    """


@hookspec
def nodes_changed(cluster: ClusterView, changed: Collection[int]) -> None:
    """Decision: the usage of these nodes has changed since `select_nodes` was last called."""


@hookspec(firstresult=True)
def node_devices(node: NodeConfig) -> Sequence[Device] | None:
    """Decision: the devices that a node has, at most 64. Called at start."""


@hookspec(firstresult=True)
def device_demand(resources: Resources) -> DeviceDemand | None:
    """Decision: what `tres_per_node` and `tres_per_job` ask for. Called only if one is set."""


@hookspec(firstresult=True)
def describe_devices(devices: Sequence[Device], chosen: int | None, unused: bool) -> str | None:
    """Decision: a node's devices as users see them: all that it has, or the `chosen` ones.

    With `unused`, also list the kinds of which none is chosen.
    """


@hookspec
def device_environment(
    devices: Sequence[Device], chosen: int, is_batch: bool
) -> Mapping[str, str | None] | None:
    """Decision: the variables that show a step its devices on one node. None removes a variable."""


@hookspec
def switch_job_start(job: Job) -> Any:
    """Action: set the fabric up for a job that has its nodes and a `--network`.

    Return the jobinfo that the teardown will need, or None to decline. Raising fails the job and
    earns no teardown; UnusableResult, a timeout or a crash fails it and earns one.
    """


@hookspec
def switch_job_complete(job: Job, jobinfo: Any) -> None:
    """Action: undo the setup, once the job's processes are gone. Plugins undo in reverse order.

    `jobinfo` is None if the setup never reported. Raise TryAgain to be called later, which needs
    the nodes to be held. Any other failure drains them.
    """


@hookspec
def switch_block_job_complete() -> bool | None:
    """Whether teardowns keep new jobs off their nodes. Asked once, in a process of its own."""
