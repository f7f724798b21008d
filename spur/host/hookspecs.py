"""The hooks that plugins implement. docs/hook-reference.md is written from this file.

An implementation takes only the arguments that it needs. Plugins are called in configured order,
and where a hook has one result, the first answer that is not None wins.

*Decisions* run inside the controller, so they must be quick and do no I/O. One that raises Refusal
refuses the request; any other exception fails that operation alone, naming the plugin.

*Gates* run one at a time in a process that stays, under a deadline. If one fails in any way, only
that request is refused.

*Actions* run in a process of their own, under a deadline, once the call is on record. A restart
repeats a call that was under way, so they must be idempotent.

Gates and actions may be `async def`, and then run on trio.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pluggy

from spur.conf.model import NodeConfig, PartitionConfig
from spur.host.containment import ContainedNode, ContainedStep, Container
from spur.host.devices import Chosen, Device, DeviceDemand, FoundDevice, Survey
from spur.host.history import History
from spur.host.mpi import MpiServer, MpiStep
from spur.host.placement import ClusterView, Demand, Share
from spur.host.scheduling import News, Scheduling, WaitingJob, Work
from spur.host.specs import Resources, User
from spur.host.store import Store
from spur.host.views import JobRequest, JobView, PartitionView, StepView

hookspec = pluggy.HookspecMarker("spur")
hookimpl = pluggy.HookimplMarker("spur")


@hookspec
def check_config() -> Sequence[str] | None:
    """Say what keeps this plugin from working. Called at start and reconfigure, and by
    `spur config check`. It runs in the controller, so it must run none of a site's code.
    """


@hookspec
def check_node() -> Sequence[str] | None:
    """The same, for hooks that run on nodes. Called there, in a process of its own."""


@hookspec(firstresult=True)
def open_store(discard: bool) -> Store | None:
    """Open the controller's durable state. With `discard`, set what is there aside first."""


@hookspec(firstresult=True)
def open_history() -> History | None:
    """Open the record of runs and steps that have ended, which sacct reads."""


@hookspec(firstresult=True)
def select_nodes(demand: Demand, candidates: int, cluster: ClusterView) -> Sequence[Share] | None:
    """Decision: propose shares on nodes among `candidates`, or none if there is no room.

    The host may be asking only whether a job could fit, so mark nothing as used. It checks every
    proposal against its ledger.
    """


@hookspec
def nodes_changed(cluster: ClusterView, changed: Collection[int]) -> None:
    """Decision: these nodes' usage or devices have changed, or they are new to this view."""


@hookspec(firstresult=True)
def schedule_jobs(scheduling: Scheduling, news: News) -> float | None:
    """Decision: start the jobs that should start now.

    Called when there is news, and at the time that it last returned; `math.inf` is never.
    """


@hookspec(firstresult=True)
def estimate_start(job: WaitingJob, scheduling: Scheduling, latest: float) -> Work | None:
    """Decision: a generator that returns a job's Forecast, or None if that is after `latest`.

    The job need not be in the queue, and nothing may be started.
    """


@hookspec(firstresult=True)
def detect_devices(method: str) -> Sequence[FoundDevice] | None:
    """The devices that gres.conf's `AutoDetect=method` finds. None if the method is not this one's.

    Called on the node, in a process of its own, at start and reconfigure. The order gives the
    numbers that the driver knows them by. If it raises, none are found, and a node that then has
    too few drains with the message.
    """


@hookspec
def node_devices(node: NodeConfig, survey: Survey) -> Sequence[Device] | None:
    """Decision: a node's devices. Called at start, at reconfigure and when its survey changes.

    Each name belongs to the first plugin that gives a device of it. `part_of` counts within the
    plugin's own answer.
    """


@hookspec(firstresult=True)
def revalidate(
    before: Sequence[Device], after: Sequence[Device], chosen: Chosen
) -> Mapping[int, int] | None:
    """Decision: a node's devices have changed under a job that has `chosen` of those `before`.

    Return the new index of each, or raise Refusal to end the job, saying what has changed.
    """


@hookspec(firstresult=True)
def device_demands(
    resources: Resources, partition: PartitionConfig | None
) -> Sequence[DeviceDemand] | None:
    """Decision: what the `tres_*` fields and their relatives ask for. Called only if one is set.

    A step has no partition, and may give a rate such as `cpus_each` with no count.
    """


@hookspec(firstresult=True)
def describe_devices(devices: Sequence[Device], chosen: Chosen | None, unused: bool) -> str | None:
    """Decision: a node's devices as users see them: all that it has, or the `chosen` ones.

    With `unused`, also list the kinds of which none is chosen.
    """


@hookspec
def device_environment(
    devices: Sequence[Device], chosen: Chosen, is_batch: bool
) -> Mapping[str, str | None] | None:
    """Decision: the variables that show a step its devices on one node. None removes a variable."""


@hookspec
def task_environment(
    devices: Sequence[Device], chosen: Chosen, binding: str, sockets: Sequence[int]
) -> Sequence[Mapping[str, str | None]] | None:
    """Decision: the same for each of the node's tasks, under a `--tres-bind`.

    `sockets` has the socket of each task.
    """


@hookspec
def admit_job(job: JobView) -> None:
    """Decision: the last word on a job that is about to be queued. Raise Refusal to refuse it.

    The job has its defaults, and is known to fit.
    """


@hookspec
def job_ended(job: JobView) -> None:
    """Decision: a run has ended, or a pending job was cancelled. Called once, even across crashes.

    This may change `self.state`, which is committed with the job's end. If it raises, that is
    logged and its changes are dropped.
    """


@hookspec
def job_submit(request: JobRequest, user: User, partitions: dict[str, PartitionView]) -> None:
    """Gate: judge a new job, before any default or check. Called once for each component.

    Change `request` in place, or raise Refusal. Each plugin sees what those before it have changed.
    """


@hookspec
def job_modify(
    request: JobRequest, job: JobView, user: User, partitions: dict[str, PartitionView]
) -> None:
    """Gate: the same for an update, hold or release. `request` has only what is to change.

    `user` is who asks, and need not be the job's owner.
    """


@hookspec
def switch_job_start(job: JobView) -> Any:
    """Action: set the fabric up for a job that has its nodes and a `--network`.

    Return the jobinfo that the teardown will need, or None to decline. Raising fails the job and
    earns no teardown; UnusableResult, a timeout or a crash fails it and earns one.
    """


@hookspec
def switch_job_complete(job: JobView, jobinfo: Any) -> None:
    """Action: undo the setup, once the job's processes are gone. Plugins undo in reverse order.

    `jobinfo` is None if the setup never reported. Raise TryAgain to be called later, which needs
    the nodes to be held. Any other failure drains them.
    """


@hookspec
def switch_block_job_complete() -> bool | None:
    """Whether teardowns keep new jobs off their nodes. Asked at start and reconfigure."""


@hookspec
def switch_setup_special_steps() -> bool | None:
    """Whether batch scripts get `switch_step_init` too. Asked on the node, for each."""


@hookspec
def switch_step_preinit(step: StepView, stepinfo: Any) -> None:
    """Action: the first call for a step on a node, if its job's setup returned jobinfo.

    `stepinfo` is that jobinfo. A step's calls share one process. ActionFailed, a timeout or a crash
    fails the step; any other exception is only logged.
    """


@hookspec
def switch_step_init(step: StepView, stepinfo: Any) -> Mapping[str, str | float | None] | None:
    """Action: the last call before the tasks start. Return their variables; None removes one."""


@hookspec
def switch_step_postfini(step: StepView, stepinfo: Any) -> None:
    """Action: the step's processes are gone from this node. What would fail a step drains it."""


@hookspec
def prepare_containment(node: ContainedNode) -> None:
    """The node's daemon is starting. Raise CannotContain to stop it, saying what is amiss."""


@hookspec
def clear_containment(node: ContainedNode, running: Collection[tuple[int, int]]) -> None:
    """Undo what killed supervisors have left, sparing the steps `running` (SLUID and step id).

    Called in the node's daemon as it starts, and whenever it has lost a supervisor.
    """


@hookspec
def contain_step(step: ContainedStep) -> Container | None:
    """Hold a step to its share of a node. Called in its supervisor, before any task starts."""


@hookspec(firstresult=True)
def serve_mpi(step: MpiStep) -> MpiServer | None:
    """Answer the tasks of a step with `--mpi`. Called in its supervisor, before any starts."""


@hookspec
def controller_prolog(job: JobView) -> None:
    """Action: the job has its nodes. It is killed if the job ends; a failure requeues the job."""


@hookspec
def node_prolog(job: JobView, node: str, device_variables: dict[str, str]) -> None:
    """Action: on each node, after the controller's. A failure drains it, and holds the job."""


@hookspec
def node_epilog(job: JobView, node: str, device_variables: dict[str, str]) -> None:
    """Action: on each node, once the job's processes are gone. A failure drains the node."""


@hookspec
def controller_epilog(job: JobView) -> None:
    """Action: the job's processes are gone. A failure is only logged."""


@hookspec
def send_mail(job: JobView, event: str) -> None:
    """Action: one of the job's `mail_events` has come. A failure is only logged."""


@hookspec
def health_check(node: str, is_healthy: bool | None) -> None:
    """Action: on a node, each HealthCheckInterval. A failure is only logged.

    `is_healthy` says whether the node is in service. It is None in the call that
    HealthCheckProgram gets as the node's daemon starts.
    """


SPECS = {name: value for name, value in list(vars().items()) if hasattr(value, "spur_spec")}
