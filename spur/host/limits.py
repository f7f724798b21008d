"""Sizes past which a request is refused. The front checks them too, before it sends much."""

from operator import attrgetter

from spur.host.errors import ErrorCode, Refusal
from spur.host.specs import JobSpec

MAX_COMPONENTS = 128
MAX_ENVIRONMENT_BYTES = 4 << 20
MAX_ARGUMENT_BYTES = 1 << 20
MAX_TEXT_LENGTH = 4096
MAX_HOST_LIST_LENGTH = 1 << 20
MAX_JOBS_PER_REQUEST = 256
"""Commands send more in several requests, so that none holds the controller for long."""

_TEXTS = (
    *("name", "work_dir", "partition", "network", "account", "qos", "wckey", "command"),
    *("comment", "admin_comment", "extra", "mail_user", "script.stdin", "script.stdout"),
    *("script.stderr", "resources.constraint", "resources.tres_per_node", "resources.tres_per_job"),
)
_texts_of = attrgetter(*_TEXTS)


def check_size(what: str, size: int, most: int) -> None:
    if size > most:
        raise Refusal(ErrorCode.TOO_LONG, f"{what} is {size:,} long, and the limit is {most:,}")


def check_spec_sizes(spec: JobSpec) -> None:
    resources, script = spec.resources, spec.script
    if max(map(len, texts := _texts_of(spec))) > MAX_TEXT_LENGTH:
        for field, text in zip(_TEXTS, texts, strict=True):
            check_size(f"the {field.rpartition('.')[2]}", len(text), MAX_TEXT_LENGTH)
    for hosts in (resources.required_nodes, resources.excluded_nodes):
        check_size("a host list", len(hosts), MAX_HOST_LIST_LENGTH)
    check_size("the argument list", sum(map(len, script.arguments)), MAX_ARGUMENT_BYTES)
