"""What an endpoint is made of."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from spur.cli.views.json.model import VERSIONS, Field, Shape, Words, integer
from spur.rest.exchange import Exchange

Content = dict[str, Any]
Pages = AsyncIterator[Iterable[Any]]
"""As the value of a reply's first field, these are sent while they are made."""

NO_QUERY = Shape("", [])
LISTING_QUERY = Shape(
    "",
    [
        Field("update_time", integer(0, 1 << 40, bits=64), "Answer 304 if it is in the future"),
        Field(
            "flags",
            Words("ALL", "DETAIL", "MIXED", "LOCAL", "FUTURE"),
            "ALL adds what is hidden. The others name what is always shown",
        ),
    ],
)


class Route(NamedTuple):
    method: str
    path: str
    """After the version. A part in braces is the exchange's `subject`."""
    operation: str
    """The end of Slurm's operation id."""
    summary: str
    handle: Callable[[Exchange], Awaitable[Content]]
    reply: Shape
    source: str
    body: Shape | None = None
    query: Shape = NO_QUERY
    since: int = VERSIONS[0]
    api: str = "slurm"
    published_reply: Shape | None = None
    """If the reply is a part of another, that one."""


class NotModified(Exception):
    pass


def check_modified(exchange: Exchange, now: float) -> None:
    """Changes are not timed, so only a moment still to come is known to have none after it."""
    if exchange.query.get("update_time", 0) > now:
        raise NotModified


async def one_page(rows: Iterable[Any]) -> Pages:
    yield rows
