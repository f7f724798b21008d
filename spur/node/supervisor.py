"""One step on one node, from its first task's start until no process of it is left.

The supervisor is the subreaper of its tasks, so whatever they start stays its descendant. It needs
neither spurd nor the controller: orders come through a FIFO, and its result goes to the spool.
"""

import contextlib
import math
import os
import select
import signal
import time
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from spur.host.containment import Container
from spur.host.node_messages import (
    Launch,
    Measure,
    Measured,
    Pause,
    SignalStep,
    StepEnded,
    Terminate,
)
from spur.host.srun_program import SrunProgram
from spur.node.containers import contain
from spur.node.meter import Meter
from spur.node.orders import Orders
from spur.node.spool import Spool
from spur.node.srun_link import SrunLink
from spur.node.stdio import BatchFiles, Interests, Stdio
from spur.node.step_processes import StepProcesses
from spur.node.task_programs import TaskPrograms
from spur.node.tasks import CannotStart, Launcher, NodeFacts, Wiring, log_line, timestamp
from spur.process import family
from spur.status import exit_code

_SWEEP_INTERVAL_S = 0.1
_FLUSH_PATIENCE_S = 1
_EPILOG_PATIENCE_S = 30
_OUT_OF_MEMORY = 253
"""The wait status that Slurm gives a task that was killed for memory."""
_decode_program = msgspec.msgpack.Decoder(SrunProgram).decode


def supervise(facts: NodeFacts, launch: Launch, orders: int) -> Callable[[], None] | None:
    """Leaves this process fit for another step, or returns what it must still do with this one."""
    key, spool = (launch.sluid, launch.step_id), Spool(facts.spool_dir)
    exit_file, containers = spool.mark_started(key), list[Container]()
    rest = None
    try:
        ended = (supervisor := Supervisor(facts, launch, spool, orders, containers)).run()
        rest = supervisor.flush if supervisor.owes_output else None
    except CannotStart as error:
        ended = StepEnded(*key, 1 << 8, str(error))
    except Exception as error:
        problem = f"its supervisor failed: {error!r:.300}"
        spool.record_end(exit_file, StepEnded(*key, 1 << 8, problem, is_lost=True))
        raise
    for container in reversed(containers):
        try:
            container.release()
        except OSError as error:
            ended = replace(ended, drain_reason=f"cannot clear up after a step: {error}"[:300])
    family.stop_watching_children()
    os.chdir("/")
    os.umask(0o022)
    spool.record_end(exit_file, ended)
    return rest


class Supervisor:
    _stdio: Stdio

    def __init__(
        self,
        facts: NodeFacts,
        launch: Launch,
        spool: Spool,
        orders: int,
        containers: list[Container],
    ) -> None:
        """It adds to `containers`, which the caller releases."""
        self._facts, self._launch, self._spool = facts, launch, spool
        self._launcher, self._meter = Launcher(facts, launch), Meter(facts.name, launch.ranks)
        self._containers, self._processes = containers, StepProcesses(containers)
        self._orders = Orders(orders, self._processes, self._obey, self._measure)
        self._ranks: dict[int, int] = {}
        """Of the tasks that are alive, by pid."""
        self._epilogs: dict[int, tuple[int, int]] = {}
        """The rank and status of each task whose epilogs are running, by their pid."""
        self._status, self._problem = 0, launch.problem
        self._kill_at, self._last_exit_at = math.inf, 0.0
        self._memory_kills_told = 0
        self.owes_output = False

    def run(self) -> StepEnded:
        launch = self._launch
        key = launch.sluid, launch.step_id
        family.adopt_orphans()
        exits, program = family.watch_children(), None
        try:
            contain(self._facts, launch, self._containers)
        except CannotStart as error:
            self._problem = self._problem or str(error)
        if launch.script:
            try:
                self._launcher.save_script(path := self._spool.path(key, "script"))
            except OSError as error:
                return StepEnded(*key, 1 << 8, f"cannot save a script: {error}", node_at_fault=True)
            complaint = self._launcher.enter(launch.work_dir, launch.script.umask)
            self._stdio = BatchFiles(self._launcher, launch.script, path)
        else:
            program = _decode_program(launch.program)
            complaint = self._launcher.enter(program.work_dir, program.umask)
            self._stdio = SrunLink(
                self._launcher,
                launch,
                program,
                self._facts.name,
                self._hear_srun,
                self._orders.fifo,
                self._orders.read,
            )
        self._programs = TaskPrograms(self._launcher, launch, program, self._containers)
        if complaint:
            self._stdio.complain(complaint)
        self._start_tasks()
        self._watch(exits)
        return StepEnded(
            *key,
            self._status,
            self._problem,
            used=self._meter.total(),
            ran_out_of_memory=self._memory_kills_told > 0,
        )

    def flush(self) -> None:
        """After the step's end, for as long as srun lives."""
        while not self._stdio.is_flushed():
            _attend_to(self._stdio.interests(), math.inf)

    def _start_tasks(self) -> None:
        stdio = {}
        try:
            # All files are opened first, so that no task's output is truncated by a later open.
            for rank in self._launch.ranks:
                stdio[rank] = self._stdio.open_for(rank)
        except CannotStart as error:
            self._problem = self._problem or str(error)
        if self._problem:
            self._stdio.complain(log_line(self._problem))
        for rank in self._launch.ranks:
            if self._problem:
                self._task_ended(rank, 1 << 8)
            else:
                self._start_task(rank, stdio[rank])
            for descriptor in (*stdio[rank].stdio, *stdio[rank].inherited) if rank in stdio else ():
                os.close(descriptor)

    def _start_task(self, rank: int, wiring: Wiring) -> None:
        explain = partial(self._explain, wiring)
        try:
            self._ranks[pid := self._programs.start_task(wiring, rank, explain)] = rank
            self._meter.task_started(pid, rank)
        except OSError as error:
            self._stdio.complain(explain(error))
            self._task_ended(rank, (error.errno or 1) << 8)

    def _explain(self, wiring: Wiring, error: OSError) -> bytes:
        what = wiring.argv[0].decode(errors="replace")
        if self._launch.script and isinstance(error, FileNotFoundError):
            interpreter = self._launch.program[2:256].partition(b"\n")[0].strip()
            what = f"bad interpreter({interpreter.decode(errors='replace')})"
        return log_line(f"execve(): {what}: {error.strerror}")

    def _watch(self, exits: int) -> None:
        while True:
            orders_at = self._orders.carry_out()
            has_children, now = self._reap(), time.monotonic()
            wake_at = self._kill_at
            if not has_children:
                self._tell_of_memory_kills()
                if wake_at < math.inf:  # A slow reader must not keep a terminated step's CPUs.
                    wake_at = self._last_exit_at + _FLUSH_PATIENCE_S
                self.owes_output = not self._stdio.is_flushed()
                if not self.owes_output or now >= wake_at:
                    return
            elif now >= self._kill_at or not (self._ranks or self._epilogs or wake_at < math.inf):
                # The user can stop an epilog, so one with no limit cannot be waited for.
                patience_s = self._launch.hooks.epilog_limit_s or _EPILOG_PATIENCE_S
                spared = self._epilogs if now < self._kill_at + patience_s else ()
                family.kill(family.descendants(spared))
                wake_at = now + _SWEEP_INTERVAL_S
            else:
                if now >= self._meter.sample_at:
                    self._meter.sample()
                wake_at = min(wake_at, self._meter.sample_at)
            self._wait(exits, max(0, min(wake_at, orders_at) - now))

    def _wait(self, exits: int, timeout_s: float) -> None:
        interests = self._stdio.interests()
        interests[self._orders.fifo] = select.POLLIN, self._orders.read
        interests[exits] = select.POLLIN, partial(os.read, exits, 4096)
        _attend_to(interests, timeout_s)

    def _reap(self) -> bool:
        """Whether any process is left."""
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = reaped
                if pid not in self._epilogs:
                    self._meter.reaped(pid, usage)
                self._child_ended(pid, status)
            return True
        return False

    def _child_ended(self, pid: int, status: int) -> None:
        self._last_exit_at = time.monotonic()
        if complaint := self._programs.complaint_of(pid):
            self._stdio.complain(log_line(complaint))
        if task := self._epilogs.pop(pid, None):
            if status & 127:
                self._stdio.complain(log_line(f"task {task[0]}'s epilog was killed"))
            self._task_ended(*task)
        elif (rank := self._ranks.pop(pid, None)) is not None:
            self._problem = self._problem or complaint
            if self._was_killed_for_memory(status):
                status = _OUT_OF_MEMORY
            if self._programs.epilogs:
                self._epilogs[self._programs.start_epilogs(rank, pid)] = rank, status
            else:
                self._task_ended(rank, status)

    def _task_ended(self, rank: int, status: int) -> None:
        self._status = max(self._status, status, key=exit_code)
        self._stdio.task_ended(rank, status)

    def _was_killed_for_memory(self, status: int) -> bool:
        """The kernel does not say whom it has killed. A shell reports a child's death as 137.

        If no task has shown it, the last one stands for the step, so that srun fails.
        """
        all_succeed = not (status or self._status or self._ranks)
        return (
            all_succeed or exit_code(status) == 128 + signal.SIGKILL
        ) and self._memory_kills() > 0

    def _memory_kills(self) -> int:
        return sum(container.memory_kills() for container in self._containers)

    def _tell_of_memory_kills(self) -> None:
        if not self._memory_kills_told and (count := self._memory_kills()):
            self._memory_kills_told, launch = count, self._launch
            step = f"{launch.job_id}.{'batch' if launch.script else launch.step_id}"
            events = f"{count} oom_kill event{'s' * (count > 1)}"
            text = (
                f"Detected {events} in StepId={step}. Some of the step tasks have been OOM Killed."
            )
            self._stdio.complain(log_line(text))

    def _measure(self, order: Measure) -> None:
        self._spool.answer(Measured(order.number, self._meter.sample()))

    def _obey(self, order: SignalStep | Terminate | Pause) -> None:
        match order:
            case Terminate(cause=cause):
                self._terminate(cause)
            case SignalStep(number=number, shell_only=True):
                family.send_signal(self._ranks, number)
            case SignalStep(number=number):
                self._processes.send(number)
            case Pause(is_paused=True) if self._kill_at == math.inf:
                self._processes.pause()
            case Pause(is_paused=False) if self._processes.is_paused:
                self._processes.resume()

    def _hear_srun(self, number: int) -> None:
        if number == signal.SIGTERM:
            self._orders.add(partial(self._terminate, "DUE to SIGNAL Terminated"))
        elif self._ranks:
            self._orders.add(partial(self._processes.send, number))

    def _terminate(self, cause: str) -> None:
        if self._kill_at < math.inf:
            return
        self._kill_at = time.monotonic() + self._launch.kill_wait_s
        self._stdio.terminating()
        self._meter.sample()
        launch = self._launch
        self._processes.terminate(spare=self._epilogs)
        if launch.node_index == 0 and self._ranks:
            name = (
                f"JOB {launch.job_id}"
                if launch.script
                else f"STEP {launch.job_id}.{launch.step_id}"
            )
            text = (
                f"*** {name} ON {self._facts.name} CANCELLED AT {timestamp(time.time())} {cause}"
                " ***"
            )
            self._stdio.complain(log_line(text))


def _attend_to(interests: Interests, timeout_s: float) -> None:
    poll = select.poll()
    for descriptor, (events, _) in interests.items():
        poll.register(descriptor, events)
    for descriptor, _ in poll.poll(None if timeout_s == math.inf else 1000 * timeout_s):
        interests[descriptor][1]()
