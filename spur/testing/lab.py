"""A cluster in memory whose gates and actions really run, each in its own process."""

import os
import shlex
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from spur.conf.environment import unpack
from spur.conf.load import Reading, read_config
from spur.conf.model import Config, NodeConfig, Severity
from spur.host import calls
from spur.host.core.events import Effect, HookEnded, StopCall
from spur.host.errors import CannotRun
from spur.host.hook_calls import NODE_HOOKS, CallRecord, Ending, HookCall, HookResult
from spur.host.plugins import hook_plugins, load_plugins, picked_plugins
from spur.host.records import BATCH_STEP
from spur.host.runner.dispatcher import Dispatcher
from spur.host.runner.notes import Loaded
from spur.host.shell.reload import load_hooks
from spur.host.specs import StepSpec, User
from spur.testing.cluster import OWNER, Cluster
from spur.testing.commands import Rejected, Result, Shell
from spur.testing.hook_thread import HookThread
from spur.testing.hooked_node import HookedNode

SETTINGS_FILE = "settings.conf"

_SMALL_CLUSTER = """\
ClusterName=lab
SlurmctldHost=localhost
GresTypes=gpu
DefMemPerCPU=1000
"""
_ITS_NODES = """\
NodeName=n[1-4] Sockets=2 CoresPerSocket=8 RealMemory=64000 Gres=gpu:a100:4 Features=ib
"""
_ITS_PARTITIONS = """\
PartitionName=main Nodes=ALL Default=YES DefaultTime=60 MaxTime=7-0
PartitionName=gpu Nodes=ALL DefaultTime=60 MaxTime=1-0
"""


def small_config(folder: Path, settings: str = "") -> Config:
    """Writes a slurm.conf: n[1-4] with 16 cores and 4 GPUs each, in partitions main and gpu.

    If `settings` has nodes or partitions, they are used instead. Raises CannotRun, also for a
    setting that would have no effect.
    """
    reading = small_reading(folder, settings)
    refuse_ignored(reading, plugin_keys(reading.config))
    return reading.config


def small_reading(folder: Path, settings: str) -> Reading:
    """The settings have a file of their own, so that messages count their lines from 1."""
    given = settings.lower()
    nodes = _ITS_NODES * ("nodename=" not in given)
    partitions = _ITS_PARTITIONS * ("partitionname=" not in given)
    (folder / SETTINGS_FILE).write_text(f"{settings}\n")
    path = folder / "slurm.conf"
    path.write_text(f"{_SMALL_CLUSTER}{nodes}{partitions}Include {SETTINGS_FILE}\n")
    return checked_reading(path)


def checked_reading(path: Path) -> Reading:
    reading = read_config(path)
    for finding in reading.findings():
        if finding.severity is Severity.ERROR:
            raise CannotRun(str(finding))
    return reading


def plugin_keys(config: Config) -> list[str]:
    plugins = load_plugins(config, picked_plugins(config)).values()
    return [key for plugin in plugins for key in plugin.config_keys]


def refuse_ignored(reading: Reading, keys_of_plugins: Collection[str]) -> None:
    for each in reading.findings(keys_of_plugins):
        if Path(each.file).name == SETTINGS_FILE:
            raise CannotRun(f"{each.file}:{each.line}: {each.message}; {each.fix}")


class RecordedCall(NamedTuple):
    hook: str
    job_id: int
    input: dict[str, Any]
    output: Any
    result: HookResult


class Lab(Cluster):
    """Time passes only in `advance`, and tasks end only in `end_step`. Close it when done.

    Methods return once the hooks that they have set off have ended, or with `waits` cleared, those
    on nodes.
    """

    nodes: dict[str, HookedNode]  # type: ignore[assignment]

    def __init__(
        self, config: Config, plugins: Mapping[str, object] | None = None, *, now: float = 0
    ) -> None:
        """Raises UnusableHooks or CannotRun, where a controller would not start.

        SLUIDs come from the clock, so labs that share real files need a `now` each.
        """
        self._starts_at = now
        self.waits = True
        self._thread = thread = HookThread(config)
        self._dispatcher = Dispatcher(thread.runner, thread.tasks, self._reply)
        self._to_pause: dict[str, bool] = {}
        self._paused: set[HookCall] = set()
        self._withheld: dict[HookCall, HookResult | None] = {}
        self.nodes = {}
        try:
            loaded = load_plugins(config, hook_plugins(config))
            end = thread.wait_for(load_hooks, loaded, thread.runner).rules["switch"].end
            super().__init__(config, plugins, blocking=bool(end and end.holds_nodes))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._thread.close()
        for node in self.nodes.values():
            node.close()

    def run(self, line: str | list[str], user: User = OWNER, **environment: str) -> Result:
        """Run sbatch, squeue, sinfo, scancel or scontrol. Raises WouldWait."""
        return Shell(self.config, self.exchange, user, os.getcwd(), environment).run(line)

    def sbatch(self, options: str = "", user: User = OWNER) -> int:
        """The id of a job with these options. Raises Rejected."""
        result = self.run(["sbatch", "--parsable", *shlex.split(options), "--wrap=true"], user)
        if result.code:
            raise Rejected(result.err)
        return int(result.out)

    def start_step(self, job_id: int) -> int:
        """As `srun` in the job would. Returns the step's id."""
        request = calls.CreateStep(calls.JobRef(job_id), StepSpec("task"), b"", b"")
        created: calls.StepCreated = self.call(request, self.job(job_id).user)
        return created.step_id

    def variables(self, job_id: int, step_id: int = BATCH_STEP) -> dict[str, str]:
        """What a step that is running was given on its first node."""
        launches = (each for node in self.nodes.values() for each in node.running.values())
        launch = next(each for each in launches if (each.job_id, each.step_id) == (job_id, step_id))
        own = {os.fsdecode(k): os.fsdecode(v) for k, v in unpack(launch.environment).items()}
        return {
            name: value for name, value in (own | launch.variables).items() if value is not None
        }

    def calls(self, hook: str | None = None) -> list[RecordedCall]:
        """The calls that have ended, in that order."""
        if hook is not None:
            _require(hook, self.core.world.plan.plugins, "gate or action")
        chosen = (each for each in self.recorded_calls if hook in (None, each.call.hook))
        return [
            RecordedCall(r.call.hook, r.call.job_id, r.input, r.output, r.result) for r in chosen
        ]

    def pause(self, hook: str, *, before_it_runs: bool = False) -> None:
        """Leave the controller's next call of a hook outstanding, until `resume`."""
        on_controller = self.core.world.plan.plugins.keys() - NODE_HOOKS
        _require(hook, on_controller, "gate or action of the controller")
        self._to_pause[hook] = before_it_runs

    def resume(self) -> None:
        """Calls that a crash, a retry or `time_out` has ended meanwhile stay unheard."""
        withheld, self._withheld, self._paused = self._withheld, {}, set()
        for call, result in withheld.items():
            if result:
                self._hook_ended(call, result)
            elif call in self.hook_calls:
                self._thread.soon(self._dispatcher.start, call)
        self.deliver_all()

    def time_out(self) -> None:
        """The deadline of the paused call comes."""
        for call in [call for call in self._withheld if call in self.hook_calls]:
            self.now += call.timeout_s
            self._deliver(call, HookResult(Ending.TIMED_OUT, started_at=self.now))
        self.deliver_all()

    def settle(self, *, on_controller: bool = True) -> None:
        """Wait until no call is running."""
        super().deliver_all()
        while any(node.is_busy for node in self.nodes.values()) or (
            on_controller and any(call not in self._withheld for call in self.hook_calls)
        ):
            self._thread.replies.get()()
            super().deliver_all()

    def script_of(self, plugin: str) -> Loaded:
        return self._thread.wait_for(self._thread.runner.current, plugin)

    def on_withheld(self, record: CallRecord) -> None:
        """For subclasses: a paused call has done its work."""

    def new_node(self, node: NodeConfig) -> HookedNode:
        return HookedNode(node, self.config, self._thread)

    def deliver_all(self) -> None:
        self.settle(on_controller=self.waits)

    def crash(self) -> None:
        # This is also how a cluster first starts. A later leap would time its nodes out.
        self.now, self._starts_at = self._starts_at or self.now, 0
        for call in self.hook_calls:
            self._thread.soon(self._dispatcher.stop, call)
        super().crash()

    def carry_out(self, effects: Iterable[Effect]) -> None:
        super().carry_out(effects := list(effects))
        for effect in effects:
            if isinstance(effect, HookCall):
                self._start(effect)
            elif isinstance(effect, StopCall):
                self._thread.soon(self._dispatcher.stop, effect.call)

    def _start(self, call: HookCall) -> None:
        if call.hook in self._to_pause:
            self._paused.add(call)
        if self._to_pause.pop(call.hook, False):
            self._withheld[call] = None
        else:
            self._thread.soon(self._dispatcher.start, call)

    def _reply(self, call: HookCall, result: HookResult) -> None:
        self._thread.replies.put(partial(self._hook_ended, call, result))

    def _hook_ended(self, call: HookCall, result: HookResult) -> None:
        if call in self.hook_calls and call in self._paused:
            self._withheld[call] = result
            self.on_withheld(CallRecord(call, result))
        elif call in self.hook_calls:
            self._deliver(call, result)

    def _deliver(self, call: HookCall, result: HookResult) -> None:
        self.hook_calls.remove(call)
        self.step([HookEnded(call, result)])


def _require(hook: str, known: Collection[str], what: str) -> None:
    if hook not in known:
        raise ValueError(f"{hook} is no {what}; those are: {', '.join(sorted(known))}")
