"""Where a node's cgroups go. spurd works that out as it starts, and leaves it in its spool.

    BASE/spur.NODE.HASH.job_ID.SLUID/step_ID

BASE is the group that spurd was started in, in each tree that is needed. HASH is of the spool's
path, so that several daemons can share a BASE. A job's group comes with its first step on the node
and goes with its last, so an idle node has nothing to leak.
"""

import contextlib
import errno
import fcntl
import os
import re
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from spur.api import CannotContain, ContainedNode, ContainedStep
from spur.plugins.task_cgroup import kernel
from spur.plugins.task_cgroup.settings import Settings

TRACKING = "freezer"
"""Tracking needs no controller in v2, and uses this one's tree in v1."""

_DAEMONS_GROUP = "spurd"
_JOB = re.compile(r"job_[0-9]+\.([0-9a-f]+)")
_BATCH_STEP = -5


class Layout(msgspec.Struct, frozen=True):
    settings: Settings = Settings()
    is_v2: bool = False
    bases: dict[str, str] = {}
    """By controller, for those in use."""
    former_bases: frozenset[str] = frozenset()
    """Those of earlier daemons, which still held groups when this one started."""


def load(node: ContainedNode) -> Layout:
    try:
        return msgspec.json.decode(Path(node.spool_dir, "cgroups").read_bytes(), type=Layout)
    except (FileNotFoundError, msgspec.DecodeError):
        return Layout()


def save(node: ContainedNode, layout: Layout) -> None:
    (draft := Path(node.spool_dir, "cgroups.new")).write_bytes(msgspec.json.encode(layout))
    draft.chmod(0o600)
    draft.replace(Path(node.spool_dir, "cgroups"))


def plan(node: ContainedNode, settings: Settings, controllers: Collection[str]) -> Layout:
    """Running jobs keep their groups, wherever spurd is now. Raises CannotContain or OSError."""
    old = load(node)
    held = frozenset(b for b in (*old.bases.values(), *old.former_bases) if _jobs_in(node, b))
    if not controllers:
        return Layout(former_bases=held)
    if settings.version == "disabled":
        raise CannotContain("CgroupPlugin is disabled")
    own = kernel.own_groups(settings.mount_point)
    is_v2 = settings.version == "v2" or (
        settings.version == "autodetect"
        and os.path.exists(f"{settings.mount_point}/cgroup.controllers")
    )
    kept = {name: base for name, base in old.bases.items() if base in held and old.is_v2 == is_v2}
    if is_v2:
        if kernel.UNIFIED not in own:
            raise CannotContain(f"no cgroup v2 tree is mounted under {settings.mount_point}")
        base = next(iter(kept.values()), own[kernel.UNIFIED].removesuffix(f"/{_DAEMONS_GROUP}"))
        _hand_down(base, own[kernel.UNIFIED], v2_controllers(controllers))
        return Layout(settings, True, dict.fromkeys(controllers, base), held)
    if missing := ", ".join(sorted(set(controllers) - own.keys())):
        raise CannotContain(f"no cgroup v1 tree under {settings.mount_point} has {missing}")
    return Layout(settings, False, {name: kept.get(name, own[name]) for name in controllers}, held)


def v2_controllers(wanted: Collection[str]) -> list[str]:
    return [name for name in ("cpuset", "memory") if name in wanted]


def step_group(step: ContainedStep) -> str:
    """Its path from a base."""
    return f"{_prefix(step.node)}job_{step.job_id}.{step.sluid:x}/{_step_name(step.step_id)}"


@contextlib.contextmanager
def job_lock(node: ContainedNode) -> Iterator[None]:
    """Keeps one step from removing its job's group while another is moving in."""
    descriptor = os.open(f"{node.spool_dir}/cgroups.lock", os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def remove_if_empty(node: ContainedNode, job_folder: str) -> None:
    with job_lock(node):
        try:
            os.rmdir(job_folder)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.ENOENT):
                raise


def sweep(node: ContainedNode, running: Collection[tuple[int, int]]) -> list[OSError]:
    """Ends and removes the groups of all other steps. Returns what has failed."""
    layout, failures = load(node), []
    spared = {(sluid, _step_name(step_id)) for sluid, step_id in running}
    # The tracking tree is first, as only there can processes be frozen for killing.
    tracking = [layout.bases[TRACKING]] if TRACKING in layout.bases else []
    for base in dict.fromkeys((*tracking, *layout.bases.values(), *layout.former_bases)):
        for job, sluid in _jobs_in(node, base).items():
            try:
                for name in _groups_in(job):
                    if (sluid, name) not in spared:
                        kernel.destroy(f"{job}/{name}")
                remove_if_empty(node, job)
            except OSError as error:
                failures.append(error)
    return failures


def _hand_down(base: str, own: str, controllers: Collection[str]) -> None:
    """In v2, no group but the root may both hold processes and give controllers to its children."""
    if missing := ", ".join(set(controllers) - {*kernel.read(base, "cgroup.controllers").split()}):
        raise CannotContain(f"{base} is not given {missing}: run spurd with systemd's Delegate=yes")
    if set(controllers) <= set(kernel.read(base, "cgroup.subtree_control").split()):
        return
    if own == base and os.path.exists(f"{base}/cgroup.type"):
        if set(kernel.read(base, "cgroup.procs").split()) != {str(os.getpid())}:
            raise CannotContain(
                f"other processes are in {base}: start spurd -D in a group of its own"
            )
        os.makedirs(leaf := f"{base}/{_DAEMONS_GROUP}", exist_ok=True)
        kernel.write(leaf, "cgroup.procs", 0)
    kernel.write(base, "cgroup.subtree_control", " ".join(f"+{name}" for name in controllers))


def _jobs_in(node: ContainedNode, base: str) -> dict[str, int]:
    """Their SLUIDs, by folder."""
    prefix = _prefix(node)
    names = (name for name in _groups_in(base) if name.startswith(prefix))
    matches = filter(None, (_JOB.fullmatch(name, len(prefix)) for name in names))
    return {f"{base}/{match.string}": int(match[1], 16) for match in matches}


def _groups_in(folder: str) -> list[str]:
    return next(os.walk(folder), ("", [], []))[1]


def _prefix(node: ContainedNode) -> str:
    return f"spur.{node.name}.{zlib.crc32(os.fsencode(node.spool_dir)):08x}."


def _step_name(step_id: int) -> str:
    return "step_batch" if step_id == _BATCH_STEP else f"step_{step_id}"
