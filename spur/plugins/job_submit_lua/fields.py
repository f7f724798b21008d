"""The fields of `job_desc`: how each reads from a request, and what writing it does."""

import os
import re
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from spur.api import UNLIMITED, JobRequest
from spur.lua.constants import (
    BIT_FLAGS,
    MAIL_BITS,
    MEM_PER_CPU,
    NICE_OFFSET,
    NO_VAL,
    NO_VAL16,
    NO_VAL64,
    mail_type,
)

_MOST = 2**31 - 1
_SHARING = ("NODE", "OK", "USER", "MCS", "TOPO")
_FLAGS = {"spread": BIT_FLAGS["SPREAD_JOB"], "use_min_nodes": BIT_FLAGS["USE_MIN_NODES"]}
_GRES_FLAGS = {
    "enforce-binding": BIT_FLAGS["GRES_ENFORCE_BIND"],
    "disable-binding": BIT_FLAGS["GRES_DISABLE_BIND"],
    "one-task-per-sharing": BIT_FLAGS["GRES_ONE_TASK_PER_SHARING"],
    "multiple-tasks-per-sharing": BIT_FLAGS["GRES_MULT_TASKS_PER_SHARING"],
    "allow-task-sharing": BIT_FLAGS["GRES_ALLOW_TASK_SHARING"],
}


class NotHonoured(Exception):
    """Going on without the value would drop a limit or isolation."""


class PartlyHonoured(Exception):
    """The rest of the value is as an ADVISORY field's."""


class Field(NamedTuple):
    kind: type
    """str or float."""
    read: Callable[[JobRequest], Any]
    write: Callable[[JobRequest, Any], None] | None = None
    """Takes a str or an int. None if the field is read-only."""


def _text(name: str) -> Field:
    return Field(str, attrgetter(name), lambda r, text: setattr(r, name, text or None))


def _number(name: str, unset: int | None, *, least: int = 1) -> Field:
    def write(request: JobRequest, number: int) -> None:
        is_unset = number in (unset, NO_VAL) or 0 <= number < least
        setattr(request, name, None if is_unset else _MOST if number == UNLIMITED else number)

    return Field(float, lambda r: unset if (n := getattr(r, name)) is None else n, write)


def _file(name: str) -> Field:
    def read(request: JobRequest) -> str | None:
        path = getattr(request, name) or (name == "stdin" and request.script and os.devnull)
        return os.path.join(request.work_dir or "", path) if path else None

    return _text(name)._replace(read=read)


def _memory(name: str) -> Field:
    def write(request: JobRequest, mib: int) -> None:
        if mib < NO_VAL64:
            request.memory_per_cpu_mib = request.memory_per_node_mib = request.memory_per_tres = (
                None
            )
        setattr(request, name, mib if mib < NO_VAL64 else None)

    return Field(float, attrgetter(name), write)


def _read_either_memory(request: JobRequest) -> float:
    if request.memory_per_cpu_mib is not None:
        return MEM_PER_CPU + request.memory_per_cpu_mib
    return NO_VAL64 if request.memory_per_node_mib is None else request.memory_per_node_mib


def _write_either_memory(request: JobRequest, mib: int) -> None:
    if mib == _read_either_memory(request):  # The float has lost a per-CPU size's low digits.
        return
    is_per_cpu = MEM_PER_CPU <= mib < NO_VAL64
    request.memory_per_cpu_mib = mib - int(MEM_PER_CPU) if is_per_cpu else None
    request.memory_per_node_mib = mib if mib < MEM_PER_CPU else None


def _read_priority(request: JobRequest) -> int:
    if request.hold is not None or request.admin_hold:
        return 0 if request.hold or request.admin_hold else UNLIMITED
    return request.priority or NO_VAL


def _write_priority(request: JobRequest, priority: int) -> None:
    request.hold = {0: True, UNLIMITED: False}.get(priority)
    request.admin_hold = True if priority == 0 and request.origin else None
    request.priority = None if priority in (0, NO_VAL, UNLIMITED) else priority


def _write_time_limit(request: JobRequest, minutes: int) -> None:
    request.time_limit_min = None if minutes == NO_VAL else minutes or UNLIMITED


def _read_shared(request: JobRequest) -> int:
    mode = "NODE" if request.exclusive else "OK" if request.oversubscribe else request.isolation
    return _SHARING.index(mode) if mode else NO_VAL16


def _write_shared(request: JobRequest, number: int) -> None:
    if number != NO_VAL16 and not 0 <= number < len(_SHARING):
        raise NotHonoured
    mode = "" if number == NO_VAL16 else _SHARING[number]
    request.exclusive, request.oversubscribe = mode == "NODE" or None, mode == "OK" or None
    request.isolation = mode if mode in _SHARING[2:] else None


def _read_flags(request: JobRequest) -> int:
    words = (request.gres_flags or "").lower().split(",")
    bits = sum(bit for word, bit in _GRES_FLAGS.items() if word in words)
    return bits + sum(bit for name, bit in _FLAGS.items() if getattr(request, name))


def _write_flags(request: JobRequest, bits: int) -> None:
    request.gres_flags = ",".join(word for word, bit in _GRES_FLAGS.items() if bits & bit) or None
    for name, bit in _FLAGS.items():
        setattr(request, name, bool(bits & bit) or None)
    if bits != _read_flags(request):
        raise PartlyHonoured


def _write_gres(request: JobRequest, text: str) -> None:
    items = (f"gres/{re.sub('^gres[/:]', '', item)}" for item in text.split(",") if item)
    request.tres_per_node = ",".join(items) or None


def _read_tres_per_task(request: JobRequest) -> str | None:
    cpus = request.cpus_per_task and f"cpu={request.cpus_per_task}"
    return ",".join(each for each in (cpus, request.tres_per_task) if each) or None


def _write_tres_per_task(request: JobRequest, text: str) -> None:
    devices = []
    for item in filter(None, text.split(",")):
        if cpus := re.fullmatch("cpu[=:]([0-9]{1,9})", item):
            request.cpus_per_task = int(cpus[1])
        else:
            devices.append(item)
    request.tres_per_task = ",".join(devices) or None


def _write_mail_type(request: JobRequest, bits: int) -> None:
    events = tuple(event for event, bit in MAIL_BITS.items() if bits & bit and bits != NO_VAL16)
    request.mail_events = events or None


def _write_script(request: JobRequest, text: str) -> None:
    request.script = text.encode(errors="surrogateescape")


def _least_cpus(request: JobRequest) -> int:
    if request.min_cpus or not request.origin:
        return request.min_cpus or NO_VAL
    tasks = request.tasks or (request.min_nodes or 1) * (request.tasks_per_node or 1)
    return tasks * (request.cpus_per_task or 1)


def _least_cpus_per_node(request: JobRequest) -> int:
    implied = request.tasks_per_node or request.cpus_per_task
    per_node = (request.tasks_per_node or 1) * (request.cpus_per_task or 1)
    return request.min_cpus_per_node or (per_node if implied else NO_VAL16)


def _argv(request: JobRequest) -> dict[int, str | bytes] | None:
    origin = request.origin
    return (
        dict(enumerate([origin.command, *origin.arguments])) if origin and origin.command else None
    )


def _component(request: JobRequest) -> int:
    origin = request.origin
    return NO_VAL if origin and origin.component is None else (origin and origin.component) or 0


_SHARED = Field(float, _read_shared, _write_shared)
_SAME_NAME = (
    "account admin_comment comment cpus_per_tres extra mail_user name network partition prefer qos"
    " tres_bind tres_freq tres_per_job tres_per_node tres_per_socket wckey work_dir"
)

FIELDS: dict[str, Field] = {
    **{name: _text(name) for name in _SAME_NAME.split()},
    "array_inx": _text("array"),
    "dependency": _text("dependency"),
    "exc_nodes": _text("excluded_nodes"),
    "features": _text("constraint"),
    "gres": _text("tres_per_node")._replace(write=_write_gres),
    "req_nodes": _text("required_nodes"),
    "script": Field(str, attrgetter("script"), _write_script),
    "std_err": _file("stderr"),
    "std_in": _file("stdin"),
    "std_out": _file("stdout"),
    "tres_per_task": Field(str, _read_tres_per_task, _write_tres_per_task),
    "begin_time": _number("begin_at", 0),
    "core_spec": _number("spare_cores", NO_VAL16, least=0)._replace(read=attrgetter("spare_cores")),
    "cpus_per_task": _number("cpus_per_task", NO_VAL16),
    "mail_type": Field(
        float,
        lambda r: mail_type(r.mail_events) if r.origin or r.mail_events else NO_VAL16,
        _write_mail_type,
    ),
    "max_nodes": _number("max_nodes", NO_VAL),
    "min_cpus": _number("min_cpus", NO_VAL)._replace(read=_least_cpus),
    "min_mem_per_cpu": _memory("memory_per_cpu_mib"),
    "min_mem_per_node": _memory("memory_per_node_mib"),
    "min_nodes": _number("min_nodes", NO_VAL),
    "nice": Field(
        float,
        lambda r: NO_VAL if r.nice is None else NICE_OFFSET + r.nice,
        lambda r, n: setattr(r, "nice", None if n == NO_VAL else n - NICE_OFFSET),
    ),
    "ntasks_per_node": _number("tasks_per_node", NO_VAL16),
    "num_tasks": _number("tasks", NO_VAL),
    "oversubscribe": _SHARED,
    "pn_min_cpus": _number("min_cpus_per_node", NO_VAL16)._replace(read=_least_cpus_per_node),
    "pn_min_memory": Field(float, _read_either_memory, _write_either_memory),
    "priority": Field(float, _read_priority, _write_priority),
    "requeue": Field(
        float,
        lambda r: NO_VAL16 if r.requeue is None else int(r.requeue),
        lambda r, n: setattr(r, "requeue", None if n == NO_VAL16 else bool(n)),
    ),
    "shared": _SHARED,
    "thread_spec": _number("spare_threads", NO_VAL16, least=0)._replace(
        read=attrgetter("spare_threads")
    ),
    "threads_per_core": _number("threads_per_core", NO_VAL16),
    "bitflags": Field(float, _read_flags, _write_flags),
    "contiguous": Field(
        float,
        lambda r: int(bool(r.contiguous)),
        lambda r, n: setattr(r, "contiguous", n == 1 or None),
    ),
    "cores_per_socket": _number("cores_per_socket", NO_VAL16),
    "mem_per_tres": _text("memory_per_tres"),
    "ntasks_per_gpu": _number("tasks_per_gpu", NO_VAL16),
    "ntasks_per_socket": _number("tasks_per_socket", NO_VAL16),
    "ntasks_per_tres": _number("tasks_per_gpu", NO_VAL16),
    "pn_min_tmp_disk": _number("tmp_disk_mib", NO_VAL, least=0),
    "sockets_per_node": _number("sockets_per_node", NO_VAL16),
    "time_limit": Field(float, lambda r: r.time_limit_min or NO_VAL, _write_time_limit),
    "alloc_node": Field(str, lambda r: r.origin and r.origin.host),
    "argc": Field(float, lambda r: len(_argv(r) or ())),
    "argv": Field(dict, _argv),
    "cron_job": Field(bool, lambda _: False),
    "het_job_offset": Field(float, _component),
    "pack_job_offset": Field(float, _component),
    "ntasks_per_core": Field(float, lambda r: r.tasks_per_core or NO_VAL16),
    **dict.fromkeys(
        ("boards_per_node", "ntasks_per_board", "sockets_per_board", "spank_job_env_size"),
        Field(float, lambda _: 0),
    ),
}


def _lacking(unset: int | None, names: str) -> dict[str, Field]:
    return dict.fromkeys(names.split(), Field(str if unset is None else float, lambda _: unset))


# Spur lacks what these ask for. Setting one is an error, since the job would escape a rule.
BINDING = {
    **_lacking(None, "burst_buffer clusters container"),
    **_lacking(None, "licenses mcs_label reservation selinux_context"),
    **_lacking(None, "batch_features"),
    **_lacking(0, "end_time"),
    **_lacking(NO_VAL, "max_cpus"),
}
# Setting one of these is logged, and the job runs without.
ADVISORY = {
    **_lacking(None, "acctg_freq"),
    **_lacking(0, "immediate segment_size"),
    **_lacking(NO_VAL16, "reboot"),
    **_lacking(NO_VAL, "cpu_freq_gov cpu_freq_max cpu_freq_min delay_boot"),
    **_lacking(NO_VAL, "req_switch site_factor time_min wait4switch"),
}
