"""The soft limits that a user's command has sent along in the tasks' environment."""

import resource

from spur.conf.settings import RESOURCE_LIMITS

_KINDS = {
    f"SLURM_RLIMIT_{name}".encode(): getattr(resource, f"RLIMIT_{name}") for name in RESOURCE_LIMITS
}
_DESCRIPTORS_PER_TASK = 12
_MOST_DIGITS = 20
_LARGEST = (1 << 63) - 1

Limits = dict[int, tuple[int, int]]


def make_room(file_limit: int, tasks: int) -> None:
    """The supervisor keeps to the limit that spurd was started with, if it has only one task."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    soft = min(hard, file_limit + _DESCRIPTORS_PER_TASK * (tasks - 1))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def take_limits(environment: dict[bytes, bytes], file_limit: int) -> Limits:
    """Removes their variables, and returns those that differ from this process's own.

    Raises ValueError, with the variable's name.
    """
    wanted = {resource.RLIMIT_NOFILE: file_limit}
    for name in _KINDS.keys() & environment.keys():
        text = environment.pop(name)
        if text != b"-1" and not (text.isdigit() and len(text) <= _MOST_DIGITS):
            raise ValueError(name.decode())
        wanted[_KINDS[name]] = int(text) if int(text) <= _LARGEST else resource.RLIM_INFINITY
    limits = {}
    for kind, soft in wanted.items():
        present, hard = resource.getrlimit(kind)
        if hard != resource.RLIM_INFINITY and not 0 <= soft <= hard:
            soft = hard
        if soft != present:
            limits[kind] = soft, hard
    return limits
