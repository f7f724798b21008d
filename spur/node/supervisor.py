"""One step on one node, from its first task's start until no process of it is left.

The supervisor is the subreaper of its tasks, so whatever they start stays its descendant. It needs
neither spurd nor the controller: orders come through a FIFO, and its result goes to the spool.
"""

import contextlib
import math
import os
import resource
import select
import signal
import time
from functools import partial

import msgspec

from spur import frames
from spur.host.node_messages import Launch, SignalStep, StepEnded, Terminate
from spur.host.srun_program import SrunProgram
from spur.node.spool import Spool
from spur.node.srun_link import SrunLink
from spur.node.stdio import BatchFiles, Stdio
from spur.node.task_programs import TaskPrograms
from spur.node.tasks import CannotStart, Launcher, NodeFacts, Wiring, log_line, timestamp
from spur.process import family
from spur.status import exit_code

_SWEEP_INTERVAL_S = 0.1
_FLUSH_PATIENCE_S = 5
_EPILOG_PATIENCE_S = 30
_decode_order = msgspec.msgpack.Decoder(SignalStep | Terminate).decode
_decode_program = msgspec.msgpack.Decoder(SrunProgram).decode


def supervise(facts: NodeFacts, launch: Launch, orders: int) -> None:
    key, spool = (launch.sluid, launch.step_id), Spool(facts.spool_dir)
    exit_file = spool.mark_started(key)
    try:
        ended = Supervisor(facts, launch, spool, orders).run()
    except CannotStart as error:
        ended = StepEnded(*key, 1 << 8, str(error))
    except Exception as error:
        spool.record_end(
            exit_file, StepEnded(*key, 1 << 8, f"its supervisor failed: {error!r:.300}")
        )
        raise
    spool.record_end(exit_file, ended)


class Supervisor:
    _stdio: Stdio

    def __init__(self, facts: NodeFacts, launch: Launch, spool: Spool, orders: int) -> None:
        self._facts, self._launch, self._spool, self._orders = facts, launch, spool, orders
        self._launcher = Launcher(facts, launch)
        self._order_reader = frames.FrameReader()
        self._ranks: dict[int, int] = {}
        """Of the tasks that are alive, by pid."""
        self._epilogs: dict[int, tuple[int, int]] = {}
        """The rank and status of each task whose epilogs are running, by their pid."""
        self._status, self._problem = 0, launch.problem
        self._kill_at, self._last_exit_at = math.inf, 0.0

    def run(self) -> StepEnded:
        launch = self._launch
        key = launch.sluid, launch.step_id
        family.adopt_orphans()
        exits, program = family.watch_children(), None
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
                self._launcher, launch, program, self._facts.name, self._obey_srun, self._orders
            )
        self._programs = TaskPrograms(self._launcher, launch, program)
        if complaint:
            self._stdio.complain(complaint)
        self._start_tasks()
        self._watch(exits)
        return StepEnded(*key, self._status, self._problem)

    def _start_tasks(self) -> None:
        # The tasks inherit the limit that spurd had. This process needs seven more for each.
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        soft = min(hard, self._facts.file_limit + 7 * (len(self._launch.ranks) - 1))
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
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
            self._ranks[self._programs.start_task(wiring, rank, explain)] = rank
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
            has_children, now = self._reap(), time.monotonic()
            wake_at = self._kill_at
            if not has_children:
                wake_at = max(wake_at, self._last_exit_at) + _FLUSH_PATIENCE_S
                if self._stdio.is_flushed() or now >= wake_at:
                    return
            elif now >= self._kill_at or not (self._ranks or self._epilogs or wake_at < math.inf):
                # The user can stop an epilog, so one with no limit cannot be waited for.
                patience_s = self._launch.hooks.epilog_limit_s or _EPILOG_PATIENCE_S
                spared = self._epilogs if now < self._kill_at + patience_s else ()
                family.kill(family.descendants(spared))
                wake_at = now + _SWEEP_INTERVAL_S
            self._wait(exits, wake_at - now)

    def _wait(self, exits: int, timeout_s: float) -> None:
        interests = self._stdio.interests()
        interests[self._orders] = select.POLLIN, self._read_orders
        poll = select.poll()
        poll.register(exits, select.POLLIN)
        for descriptor, (events, _) in interests.items():
            poll.register(descriptor, events)
        for descriptor, _ in poll.poll(None if timeout_s == math.inf else 1000 * timeout_s):
            if descriptor == exits:
                os.read(exits, 4096)
            else:
                interests[descriptor][1]()

    def _reap(self) -> bool:
        """Whether any process is left."""
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                self._child_ended(*reaped)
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
            if self._programs.epilogs:
                self._epilogs[self._programs.start_epilogs(rank, pid)] = rank, status
            else:
                self._task_ended(rank, status)

    def _task_ended(self, rank: int, status: int) -> None:
        self._status = max(self._status, status, key=exit_code)
        self._stdio.task_ended(rank, status)

    def _read_orders(self) -> None:
        for _, body in self._order_reader.feed(os.read(self._orders, 4096)):
            match _decode_order(body):
                case Terminate(cause=cause):
                    self._terminate(cause)
                case SignalStep(number=number, shell_only=shell_only):
                    family.send_signal(self._ranks if shell_only else family.descendants(), number)

    def _obey_srun(self, number: int) -> None:
        if number == signal.SIGTERM:
            self._terminate("DUE to SIGNAL Terminated")
        elif self._ranks:
            family.send_signal(family.descendants(), number)

    def _terminate(self, cause: str) -> None:
        if self._kill_at < math.inf:
            return
        self._kill_at = time.monotonic() + self._launch.kill_wait_s
        processes, launch = family.descendants(self._epilogs), self._launch
        family.send_signal(processes, signal.SIGCONT)
        family.send_signal(processes, signal.SIGTERM)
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
