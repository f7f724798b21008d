"""What production does to a hook, as stories that a lab can play."""

import enum
import shlex
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from spur.conf.gres import count_gpus
from spur.conf.model import Config, PartitionConfig, PartitionState
from spur.host import calls
from spur.host.calls import JobRef, Submit
from spur.host.errors import error_text
from spur.host.records import BATCH_STEP, Job, Phase
from spur.host.specs import JobSpec, User
from spur.testing.cluster import ROOT
from spur.testing.commands import Rejected, request_of
from spur.testing.timeline import WatchedLab

NETWORK = "dry-run"

_LABELS = {
    "name": "-J trial",
    "account": "-A project",
    "QOS": "-q normal",
    "comment": "--comment=note",
    "wckey": "--wckey=key",
    "error file": "-e errors",
    "time limit": "-t MINUTES",
}
_FIELDS = {
    "node count": "-N1",
    "task count": "-n1",
    "CPU count": "-c1",
    "memory": "--mem=100",
    "partition": "-p PARTITION",
    **_LABELS,
}


class Move(enum.Enum):
    """Each is its own sentence in a story."""

    SUBMIT = "A job is submitted."
    SUBMIT_BARE = "A job comes from srun, with no account, comment, GPU or other optional field."
    SUBMIT_TWO = "Two jobs are submitted at the same moment."
    PAUSE_SETUP = "The next setup will be slow to report."
    STALL_SETUP = "The next setup will be stuck before it has done anything."
    PAUSE_TEARDOWN = "The next teardown will be slow to report."
    RESUME = "The call reports."
    TIME_OUT = "The call runs into its deadline, and is killed."
    CRASH = "The controller is killed, and starts again."
    CANCEL = "The job is cancelled."
    REQUEUE = "The job is requeued, and starts again under a new SLUID."
    RETRY = "An operator runs `spur hook retry`."
    FINISH = "Each job that is running starts a step, and ends."


class Scenario(NamedTuple):
    name: str
    moves: tuple[Move, ...]


M = Move
SWITCH_SCENARIOS = (
    Scenario("one job", (M.SUBMIT, M.FINISH)),
    Scenario("optional fields unset", (M.SUBMIT_BARE, M.FINISH)),
    Scenario("crash during setup", (M.PAUSE_SETUP, M.SUBMIT, M.CRASH, M.FINISH)),
    Scenario("crash after setup", (M.SUBMIT, M.CRASH, M.FINISH)),
    Scenario("crash during teardown", (M.SUBMIT, M.PAUSE_TEARDOWN, M.FINISH, M.CRASH)),
    Scenario("teardown twice", (M.SUBMIT, M.PAUSE_TEARDOWN, M.FINISH, M.RETRY)),
    Scenario("cancel during setup", (M.PAUSE_SETUP, M.SUBMIT, M.CANCEL, M.RESUME)),
    Scenario("time-out after the work", (M.PAUSE_SETUP, M.SUBMIT, M.TIME_OUT, M.CANCEL)),
    Scenario("time-out before the work", (M.STALL_SETUP, M.SUBMIT, M.TIME_OUT, M.CANCEL)),
    Scenario("requeue", (M.SUBMIT, M.REQUEUE, M.FINISH)),
    Scenario("two jobs at once", (M.SUBMIT_TWO, M.FINISH)),
)


def _every_field(but: str = "") -> str:
    return " ".join(option for name, option in _FIELDS.items() if name != but)


# JOB is the last job that was accepted.
GATE_SCENARIOS = {
    "every field set": f"sbatch -H {_every_field()} --wrap=true",
    "optional fields unset": "sbatch -H --wrap=true",
    "the same job again": "sbatch -H --wrap=true",
    "a job from srun": "srun -H true",
    "every field set, from srun": f"srun -H {_every_field()} true",
    **{
        f"every field but {each}": f"sbatch -H {_every_field(each)} --wrap=true" for each in _FIELDS
    },
    "GPUs on each node": "sbatch -H --gres=gpu:1 --wrap=true",
    "GPUs for the job": "sbatch -H --gpus=1 --mem-per-cpu=100 -t0 --wrap=true",
    "two components": "sbatch -H -n1 : -n1 --wrap=true",
    "an update of one field": "scontrol update JobId=JOB Comment=changed",
    "an update of the time limit": "scontrol update JobId=JOB TimeLimit=1",
    "a release": "scontrol release JOB",
    "a hold": "scontrol hold JOB",
}


class Player:
    """Plays stories on a lab, for one user."""

    def __init__(self, lab: WatchedLab, user: User, options: Sequence[str] = ()) -> None:
        """`options` are sbatch's, for the job that the stories are about."""
        self._lab, self._user, self._options = lab, user, list(options)
        self._partition = _usable_partition(lab.config)

    def play(self, moves: Sequence[Move]) -> None:
        """Raises Rejected if the options are wrong."""
        lab = self._lab
        for move in moves:
            if move is not Move.FINISH or self._jobs(Phase.RUNNING):
                lab.narrate(move.value)
                self._make(move)
        self._let_retries_pass()

    def command(self, line: str) -> calls.Answer | None:
        """None if there is no job for it. A submission also gets the options."""
        jobs = self._lab.state.jobs.rows
        if "JOB" in line and not jobs:
            return None
        words = self._filled(line.replace("JOB", str(max(jobs, default=0))))
        request, more = request_of(words, self._lab.config, self._user), ""
        if isinstance(request, Submit) and self._options:
            request, more = self._with_options(request), f", and gives {shlex.join(self._options)}"
        self._lab.narrate(f"{self._user.name} runs `{shlex.join(words)}`{more}.")
        answer: calls.Answer = self._lab.exchange(request, self._user)
        return answer

    def submission(self, *, needs_network: bool = True) -> Submit:
        """The job that the options give, or else one with all its fields set. Raises Rejected."""
        options = self._options or [*self._filled(" ".join(_LABELS.values())), *self._shape()]
        try:
            request = request_of(["sbatch", *options], self._lab.config, self._user)
        except Rejected as rejection:
            if "on standard input" not in str(rejection):
                raise
            request = request_of(["sbatch", *options, "--wrap=true"], self._lab.config, self._user)
        assert isinstance(request, Submit)
        if needs_network and not any(spec.network for spec in request.specs):
            return replace(request, specs=tuple(replace(s, network=NETWORK) for s in request.specs))
        return request

    def _filled(self, line: str) -> list[str]:
        values = {
            "PARTITION": self._partition.name,
            "MINUTES": min(30, self._partition.max_time_min),
        }
        return [str(values.get(word, word)) for word in shlex.split(line)]

    def _shape(self) -> list[str]:
        """Two nodes with a GPU each, as far as the partition has and allows them."""
        config, partition = self._lab.config, self._partition
        names = set(partition.nodes)
        nodes = [node for node in config.nodes if node.name in names and not node.initial_state]
        count = max(1, partition.min_nodes, min(2, len(nodes), partition.max_nodes))
        with_gpus = sum(count_gpus(node.gres) > 0 for node in nodes)
        gpus = ["--gres=gpu:1"] * (with_gpus >= count and "gpu" in config.gres_types)
        return [f"-N{count}", *gpus, *self._unless_default()]

    def _unless_default(self) -> list[str]:
        return [] if self._partition.default else [f"--partition={self._partition.name}"]

    def _with_options(self, request: Submit) -> Submit:
        """Field by field, since the options may be a script's, or some that srun lacks."""
        given = self._given
        if request.specs[0].step:
            own = {"script": self._plain.script, "command": self._plain.command}
            spec = replace(given.specs[0], **own)
        else:
            spec, request = given.specs[0], replace(given, specs=request.specs)
        specs = (_overlaid(_making_way(each, spec), spec, self._plain) for each in request.specs)
        return replace(request, specs=tuple(specs))

    @cached_property
    def _given(self) -> Submit:
        return self.submission(needs_network=False)

    @cached_property
    def _plain(self) -> JobSpec:
        return Player(self._lab, self._user, ["--wrap=true"])._given.specs[0]

    def _make(self, move: Move) -> None:
        lab, jobs = self._lab, tuple(JobRef(job_id) for job_id in self._lab.state.jobs.rows)
        match move:
            case Move.SUBMIT:
                self._submit(self.submission())
            case Move.SUBMIT_BARE:
                network = max(spec.network for spec in self.submission().specs)
                words = ["srun", f"--network={network}", *self._unless_default(), "true"]
                self._submit(request_of(words, lab.config, self._user))
            case Move.SUBMIT_TWO:
                lab.waits = False
                for _ in range(2):
                    self._submit(self.submission())
                lab.waits = True
                lab.settle()
            case Move.PAUSE_SETUP | Move.STALL_SETUP:
                lab.pause("switch_job_start", before_it_runs=move is Move.STALL_SETUP)
            case Move.PAUSE_TEARDOWN:
                lab.pause("switch_job_complete")
            case Move.RESUME:
                lab.resume()
            case Move.TIME_OUT:
                lab.time_out()
            case Move.CRASH:
                lab.crash_and_recover()
            case Move.CANCEL:
                lab.exchange(calls.Cancel(jobs[:1]), ROOT)
                lab.end_terminating()
            case Move.REQUEUE:
                lab.exchange(calls.Requeue(jobs[:1]), ROOT)
                lab.end_terminating()
                self._let_retries_pass()
                lab.advance(lab.config.requeue_delay_s)
            case Move.RETRY:
                lab.exchange(calls.UnstickHooks(jobs[0].id, abandon=False), ROOT)
            case Move.FINISH:
                self._finish()

    def _submit(self, request: calls.Request) -> None:
        if isinstance(answer := self._lab.exchange(request, self._user), calls.Refused):
            raise Rejected(
                f"the cluster refuses the job: {answer.detail or error_text(answer.code)}"
            )

    def _finish(self) -> None:
        lab, finished = self._lab, set[int]()
        while running := [job for job in self._jobs(Phase.RUNNING) if job.id not in finished]:
            job = running[-1]
            if job.is_batch:
                lab.end_step(job.id, lab.start_step(job.id))
            lab.end_step(job.id, BATCH_STEP if job.is_batch else 0)
            finished.add(job.id)

    def _let_retries_pass(self) -> None:
        lab = self._lab
        while times := [
            each.retry_at for each in lab.state.actions.rows.values() if each.retry_at > lab.now
        ]:
            lab.advance(min(times) - lab.now)

    def _jobs(self, phase: Phase) -> list[Job]:
        return [job for job in self._lab.state.jobs.rows.values() if job.phase is phase]


def _usable_partition(config: Config) -> PartitionConfig:
    """The default one if jobs can start there, or else the first where they can."""
    return max(
        config.partitions,
        key=lambda each: (each.state is PartitionState.UP and bool(each.nodes), each.default),
        default=PartitionConfig("none", default=True),
    )


def _making_way(own: JobSpec, given: JobSpec) -> JobSpec:
    """`own`, less what would contradict `given`."""
    asked, theirs = own.resources, given.resources
    if asked.tasks:
        asked = replace(asked, tasks=max(asked.tasks, theirs.min_nodes or 1))
    if (theirs.memory_per_node_mib, theirs.memory_per_cpu_mib) != (None, None):
        asked = replace(asked, memory_per_node_mib=None, memory_per_cpu_mib=None)
    return replace(own, resources=asked)


def _overlaid(own: Any, given: Any, plain: Any) -> Any:
    """`own`, with each field in which `given` is not `plain`."""
    if given == plain:
        return own
    if not all(isinstance(each, Struct) for each in (own, given, plain)):
        return given
    theirs, usual = asdict(given), asdict(plain)
    return replace(own, **{k: _overlaid(v, theirs[k], usual[k]) for k, v in asdict(own).items()})
