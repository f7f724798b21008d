"""What every reply has around its content."""

from operator import attrgetter
from typing import Any, NamedTuple

from spur.cli.views.json.model import (
    INT32,
    NUMBER64,
    TEXT,
    TEXTS,
    Common,
    Field,
    ListOf,
    Shape,
    version_name,
)
from spur.version import SLURM_RELEASE

_MAJOR, _MINOR, _MICRO = SLURM_RELEASE.partition("-")[0].split(".")


class Origin(NamedTuple):
    version: int
    cluster: str
    user: str = ""
    group: str = ""
    source: str = ""
    plugin: str = ""
    command: tuple[str, ...] = ()


class Error(NamedTuple):
    number: int
    text: str
    description: str
    source: str


_META = Shape(
    "openapi_meta",
    [
        Field("plugin.type", TEXT, "The part of the API that has answered", "plugin"),
        Field("plugin.name", TEXT, "The program behind it", lambda _: "Spur"),
        Field(
            "plugin.data_parser",
            TEXT,
            "The version of this reply",
            lambda origin: f"data_parser/{version_name(origin.version)}",
        ),
        Field("plugin.accounting_storage", TEXT, "Always empty", lambda _: ""),
        Field("client.source", TEXT, "Where the request came from", "source"),
        Field("client.user", TEXT, "Whom it was served as", "user"),
        Field("client.group", TEXT, "That user's group", "group"),
        Field("command", TEXTS, "The command line, for `--json`", "command"),
        Field("slurm.version.major", TEXT, "The first part of the release", lambda _: _MAJOR),
        Field("slurm.version.micro", TEXT, "Its third part", lambda _: _MICRO),
        Field("slurm.version.minor", TEXT, "Its second part", lambda _: _MINOR),
        Field("slurm.release", TEXT, "The Slurm that Spur answers to", lambda _: SLURM_RELEASE),
        Field("slurm.cluster", TEXT, "ClusterName", "cluster"),
    ],
)
_ERROR = Shape(
    "openapi_error",
    [
        Field("description", TEXT, "The cause, in this case", "description"),
        Field("error_number", INT32, "Slurm's number for this kind of error", "number"),
        Field("error", TEXT, "The fixed text of that number", "text"),
        Field("source", TEXT, "The step that has refused, by Slurm's name for it", "source"),
    ],
)
_WARNING = Shape(
    "openapi_warning",
    [
        Field("description", TEXT, "What was not done as asked", str),
        Field("source", TEXT, "Always empty", lambda _: ""),
    ],
)
LAST_UPDATE = Field("last_update", NUMBER64, "When the listing was taken")


def reply_shape(name: str, *content: Field) -> Shape:
    """Its row is a dict of the content's values, together with an `envelope`."""
    around = [
        Field("meta", Common(_META, unless=attrgetter("command")), "Who has answered whom"),
        Field("errors", ListOf(_ERROR), "Why the request, or a part of it, has failed"),
        Field("warnings", ListOf(_WARNING), "What was left out"),
    ]
    return Shape(name, [*content, *around], required=[field.name for field in content])


def envelope(origin: Origin, errors: list[Error], warnings: list[str]) -> dict[str, Any]:
    return {"meta": origin, "errors": errors, "warnings": warnings}


BARE_REPLY = reply_shape("openapi_resp")
