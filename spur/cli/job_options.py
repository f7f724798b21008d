"""The options that describe a job, shared by sbatch, `#SBATCH` lines and srun."""

import os
import pwd
import re
import socket
from functools import partial

from spur.cli.options import Option, Values, unsupported
from spur.cli.session import Failure, Session
from spur.cli.values import parse_moment, parse_warning
from spur.conf.schema import choice, words
from spur.conf.units import MAX_COUNT, parse_count, parse_mib, parse_minutes, parse_scaled
from spur.host.specs import MAIL_EVENTS, JobSpec, Resources

_NEVER_DUE = ("INVALID_DEPEND", "STAGE_OUT", "ARRAY_TASKS")
_EXPORTED = re.compile(r"""(?:"[^"]*+"|'[^']*+'|[^,])++""")
_MEMORY = ("mem", "mem-per-cpu")
_SUBMIT_LINE_LENGTH = 4096


def _count(name: str, text: str) -> int:
    try:
        return parse_count(text, least=1)
    except ValueError:
        raise Failure(f'Invalid numeric value "{text[:64]}" for --{name}.') from None


def parse_node_range(text: str) -> tuple[int, int]:
    first, dash, last = text.partition("-")
    try:
        least, most = parse_scaled(first), parse_scaled(last if dash else first)
    except ValueError:
        least = most = 0
    if not least or most > MAX_COUNT:
        raise Failure(f'"{text[:64]}" is not a valid node count', 255)
    if most < least:
        raise Failure(f"Maximum node count {most} is less than minimum node count {least}", 255)
    return least, most


def parse_mail_events(text: str) -> tuple[str, ...]:
    given = set(map(choice("NONE", "ALL", *MAIL_EVENTS, *_NEVER_DUE), words(text)))
    given.update(MAIL_EVENTS[:4] if "ALL" in given else ())
    return () if "NONE" in given else tuple(event for event in MAIL_EVENTS if event in given)


def _whole_nodes_only(text: str) -> bool:
    raise ValueError("Spur gives a job whole nodes for itself, and takes no value here")


JOB_OPTIONS = [
    Option("-A --account=NAME", "record an account with the job", variable="SBATCH_ACCOUNT"),
    Option("-b --begin=TIME", "start no sooner than this", parse_moment),
    Option("-D --chdir=DIR", "run in this directory"),
    Option("--comment=TEXT", "record a note with the job"),
    Option("-C --constraint=FEATURES", "use only nodes with these", variable="SBATCH_CONSTRAINT"),
    Option(
        "-S --core-spec=N",
        "take whole nodes, less this many cores",
        parse_count,
        "SBATCH_CORE_SPEC",
    ),
    Option("-c --cpus-per-task=N", "CPUs for each task", partial(_count, "cpus-per-task")),
    Option("-e --error=FILE", "where errors go, if not with the output", variable="SBATCH_ERROR"),
    Option("-x --exclude=HOSTS", "keep off these nodes"),
    Option(
        "--exclusive[=]", "share no node with another job", _whole_nodes_only, "SBATCH_EXCLUSIVE"
    ),
    Option("--export=NAMES", "pass on ALL variables, NONE, or these", variable="SBATCH_EXPORT"),
    Option("--extra=TEXT", "record text for the site's hooks with the job"),
    Option("-G --gpus=[TYPE:]N", "GPUs for the whole job", variable="SBATCH_GPUS"),
    Option("--gpus-per-node=[TYPE:]N", "GPUs on each node", variable="SBATCH_GPUS_PER_NODE"),
    Option("--gres=NAME[:TYPE][:N]", "devices on each node", variable="SBATCH_GRES"),
    Option(
        "--hint=HINT",
        "nomultithread: count a core as one CPU",
        choice("NOMULTITHREAD", "MULTITHREAD"),
        "SBATCH_HINT",
    ),
    Option("-H --hold", "wait for `scontrol release`"),
    Option("-i --input=FILE", "where input comes from", variable="SBATCH_INPUT"),
    Option("-J --job-name=NAME", "name the job", variable="SBATCH_JOB_NAME"),
    Option("--mail-type=EVENTS", "send mail on BEGIN, END, FAIL, ALL and so on", parse_mail_events),
    Option("--mail-user=ADDRESS", "send it here, and not to the job's owner"),
    Option("--mem=SIZE", "memory on each node; 0 for all", parse_mib, "SBATCH_MEM_PER_NODE"),
    Option("--mem-per-cpu=SIZE", "memory for each CPU", parse_mib, "SBATCH_MEM_PER_CPU"),
    Option("--mincpus=N", "CPUs on each node, at least", partial(_count, "mincpus")),
    Option("--network=TEXT", "ask the switch plugin for a fabric setup", variable="SBATCH_NETWORK"),
    Option(
        "--nice[=N]", "let other jobs go first", partial(parse_count, least=-MAX_COUNT), bare=100
    ),
    Option("-w --nodelist=HOSTS", "use these nodes"),
    Option("-N --nodes=MIN[-MAX]", "how many nodes", parse_node_range),
    Option("-n --ntasks=N", "how many tasks", partial(_count, "ntasks")),
    Option(
        "--ntasks-per-node --tasks-per-node=N",
        "tasks on each node",
        partial(_count, "ntasks-per-node"),
    ),
    Option(
        "--open-mode=MODE",
        "append to output files, or truncate them",
        choice("APPEND", "TRUNCATE", "A", "T"),
        "SBATCH_OPEN_MODE",
    ),
    Option("-o --output=FILE", "where output goes; %j is the job id", variable="SBATCH_OUTPUT"),
    Option("-O --overcommit", "let tasks share CPUs", variable="SBATCH_OVERCOMMIT"),
    Option("-p --partition=NAMES", "run in one of these", variable="SBATCH_PARTITION"),
    Option("-q --qos=NAME", "record a QOS with the job", variable="SBATCH_QOS"),
    Option("-Q --quiet", "print only errors"),
    Option(
        "--signal=[B:]SIGNAL[@SECONDS]", "warn of the time limit", parse_warning, "SBATCH_SIGNAL"
    ),
    Option("--thread-spec=N", "take whole nodes, less this many threads", parse_count),
    Option(
        "-t --time=TIME",
        "time limit, as minutes or [D-]HH:MM:SS",
        parse_minutes,
        "SBATCH_TIMELIMIT",
    ),
    Option("-v --verbose", "say more"),
    Option("--wckey=KEY", "record a workload key with the job", variable="SBATCH_WCKEY"),
    *unsupported("""
        --acctg-freq= --bb= --bbf= --cluster-constraint= -M,--clusters=$SBATCH_CLUSTERS
        --consolidate-segments --container=$SBATCH_CONTAINER --container-id= --contiguous
        --cores-per-socket= --cpu-freq=
        --cpus-per-gpu=$SBATCH_CPUS_PER_GPU --deadline= --delay-boot= -d,--dependency=
        -B,--extra-node-info= --gpu-bind=$SBATCH_GPU_BIND --gpu-freq=$SBATCH_GPU_FREQ
        --gpus-per-socket= --gpus-per-task=$SBATCH_GPUS_PER_TASK --gres-flags=$SBATCH_GRES_FLAGS
        -L,--licenses= --mcs-label= --mem-bind=$SBATCH_MEM_BIND --mem-per-gpu=$SBATCH_MEM_PER_GPU
        --mem-update= -k,--no-kill[=]$SBATCH_NO_KILL -F,--nodefile= --ntasks-per-core=
        --ntasks-per-gpu= --ntasks-per-socket= --oom-kill-step[=] -s,--oversubscribe --prefer=
        --priority= --profile=$SBATCH_PROFILE --propagate[=] --reboot
        --reservation=$SBATCH_RESERVATION --resources= --resv-ports[=] --runtime= --segment=
        --sockets-per-node= --spread-job$SBATCH_SPREAD_JOB --spread-segments --stepmgr --switches=
        --test-only --threads-per-core=$SBATCH_THREADS_PER_CORE --time-min= --tmp=
        --tres-bind=$SBATCH_TRES_BIND --tres-per-task=$SBATCH_TRES_PER_TASK --use-min-nodes
    """),
]


def overlay(*layers: Values) -> Values:
    """Later layers win, and the memory option of one replaces both of those below it."""
    merged: Values = {}
    for layer in layers:
        given = [name for name in _MEMORY if name in layer]
        if len(given) > 1:
            raise Failure("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")
        for name in (*layer, *(_MEMORY if given else ())):
            merged.pop(name, None)
        merged |= layer
    return merged


def resources(session: Session, values: Values) -> Resources:
    least, most = values.get("nodes", (None, None))
    if least and least > (tasks := values.get("ntasks", least)):
        session.warn(f"can't run {tasks} processes on {least} nodes, setting nnodes to {tasks}")
        least = most = tasks
    per_node = [*words(values.get("gres", "")), *_gpus(values.get("gpus-per-node", ""))]
    return Resources(
        min_nodes=least,
        max_nodes=most,
        tasks=values.get("ntasks"),
        tasks_per_node=values.get("ntasks-per-node"),
        cpus_per_task=values.get("cpus-per-task"),
        memory_per_node_mib=values.get("mem"),
        memory_per_cpu_mib=values.get("mem-per-cpu"),
        tres_per_node=as_tres(per_node),
        tres_per_job=as_tres(_gpus(values.get("gpus", ""))),
        required_nodes=values.get("nodelist", ""),
        excluded_nodes=values.get("exclude", ""),
        constraint=values.get("constraint", ""),
        exclusive="exclusive" in values,
        overcommit="overcommit" in values,
        one_thread_per_core=values.get("hint") == "NOMULTITHREAD",
        min_cpus_per_node=values.get("mincpus"),
        spare_cores=values.get("core-spec"),
        spare_threads=values.get("thread-spec"),
    )


def as_tres(items: list[str]) -> str:
    return ",".join("gres/" + re.sub("^gres[/:]", "", item) for item in items)


def job_spec(session: Session, values: Values, default_name: str) -> JobSpec:
    if "core-spec" in values and "thread-spec" in values:
        raise Failure("--core-spec and --thread-spec are mutually exclusive")
    line = " ".join((session.name, *session.arguments))[:_SUBMIT_LINE_LENGTH]
    return JobSpec(
        name=values.get("job-name", default_name),
        work_dir=session.absolute(values.get("chdir", ".")),
        resources=resources(session, values),
        partition=values.get("partition", ""),
        time_limit_min=values.get("time"),
        begin_at=values.get("begin", 0),
        nice=values.get("nice", 0),
        hold="hold" in values,
        warning=values.get("signal"),
        network=values.get("network", ""),
        account=values.get("account", ""),
        qos=values.get("qos", ""),
        wckey=values.get("wckey", ""),
        comment=values.get("comment", ""),
        extra=values.get("extra", ""),
        mail_events=values.get("mail-type", ()),
        mail_user=values.get("mail-user", ""),
        submit_line=line.encode(errors="replace").decode(),
        submit_host=socket.gethostname().partition(".")[0],
        submit_dir=session.folder,
        submit_session=session.session_id,
    )


def appends(values: Values) -> bool | None:
    return values["open-mode"].startswith("A") if "open-mode" in values else None


def exported_environment(session: Session, values: Values) -> bytes:
    """What `--export` lets through, and the options that Slurm echoes."""
    export = values.get("export", "ALL")
    added = {"SLURM_GPUS": values.get("gpus"), "SLURM_GPUS_PER_NODE": values.get("gpus-per-node")}
    base = session.raw_environment.rstrip(b"\0")
    if export.upper() != "ALL":
        added["SLURM_EXPORT_ENV"] = export if session.name == "sbatch" else None
        items = [item.replace("'", "").replace('"', "") for item in _EXPORTED.findall(export)]
        if "ALL" not in map(str.upper, items):
            base = b""
            added |= _login_variables(session) if export.upper() != "NIL" else {}
            added |= {
                k: v
                for k, v in session.environment.items()
                if k.startswith("SLURM") and k not in added
            }
        for name, has_value, value in (item.partition("=") for item in items):
            if has_value or name in session.environment:
                added[name] = value if has_value else session.environment[name]
    texts = (f"{name}={value}" for name, value in added.items() if value is not None)
    return b"\0".join((base, *(text.encode(errors="surrogateescape") for text in texts)))


def _login_variables(session: Session) -> dict[str, str]:
    name = session.user.name
    variables = {"USER": name, "LOGNAME": name, "PATH": f"/usr/local/bin:{os.defpath}"}
    try:
        entry = pwd.getpwuid(session.user.uid)
    except KeyError:
        return variables
    return variables | {"HOME": entry.pw_dir, "SHELL": entry.pw_shell}


def _gpus(text: str) -> list[str]:
    return [f"gpu:{item}" for item in words(text)]
