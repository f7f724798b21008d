"""Sizes past which a request is refused. The front checks them too, before it sends much."""

from collections.abc import Sequence
from operator import attrgetter

from spur.host.errors import ErrorCode, Refusal
from spur.host.specs import JobSpec, Resources

MAX_COMPONENTS = 128
MAX_ENVIRONMENT_BYTES = 4 << 20
MAX_ARGUMENT_BYTES = 1 << 20
MAX_TEXT_LENGTH = 4096
MAX_DEPENDENCY_LENGTH = 64 << 10
MAX_HOST_LIST_LENGTH = 1 << 20
MAX_JOBS_PER_REQUEST = 256
"""Commands send more in several requests, so that none holds the controller for long."""

_TEXTS = (
    *("name", "work_dir", "partition", "network", "account", "qos", "wckey", "command"),
    *("comment", "admin_comment", "extra", "mail_user", "script.stdin", "script.stdout"),
    *("script.stderr",),
)
_RESOURCE_TEXTS = (
    *("constraint", "prefer", "tres_per_node", "tres_per_job", "tres_per_socket", "tres_per_task"),
    *("cpus_per_tres", "memory_per_tres", "tres_bind", "tres_freq", "gres_flags"),
)
_texts_of, _resource_texts_of = attrgetter(*_TEXTS), attrgetter(*_RESOURCE_TEXTS)


def check_size(what: str, size: int, most: int) -> None:
    if size > most:
        raise Refusal(ErrorCode.TOO_LONG, f"{what} is {size:,} long, and the limit is {most:,}")


def check_spec_sizes(spec: JobSpec) -> None:
    _check_texts(_TEXTS, _texts_of(spec))
    check_resource_sizes(spec.resources)
    check_size("the dependency", len(spec.dependency), MAX_DEPENDENCY_LENGTH)
    check_size("the argument list", sum(map(len, spec.script.arguments)), MAX_ARGUMENT_BYTES)


def check_resource_sizes(resources: Resources) -> None:
    _check_texts(_RESOURCE_TEXTS, _resource_texts_of(resources))
    for hosts in (resources.required_nodes, resources.excluded_nodes):
        check_size("a host list", len(hosts), MAX_HOST_LIST_LENGTH)


def _check_texts(fields: Sequence[str], texts: Sequence[str]) -> None:
    if max(map(len, texts)) > MAX_TEXT_LENGTH:
        for field, text in zip(fields, texts, strict=True):
            check_size(f"the {field.rpartition('.')[2]}", len(text), MAX_TEXT_LENGTH)
