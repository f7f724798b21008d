"""Reading a request from an ASGI server, and writing its reply."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any

from spur.cli.views.json.model import Shape, encode
from spur.rest.problems import Problem
from spur.rest.route import Content

Scope = Mapping[str, Any]
Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Any], Awaitable[None]]
Headers = Sequence[tuple[bytes, bytes]]

READER_PATIENCE_S = 60

_ROWS_AT_ONCE = 100
_IS_JSON = (b"content-type", b"application/json")


class ClientGone(Exception):
    pass


def has_body(headers: Mapping[bytes, bytes]) -> bool:
    return b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > 0


async def read_body(receive: Receive, headers: Mapping[bytes, bytes], most: int) -> bytes:
    pieces, size = [], 0
    while max(size, int(headers.get(b"content-length", 0))) <= most:
        if (message := await receive())["type"] != "http.request":
            raise ClientGone
        pieces.append(message["body"])
        size += len(message["body"])
        if not message.get("more_body") and size <= most:
            if not size and b"upgrade" in headers:  # The parser takes it for the new protocol.
                why = "a request with an Upgrade header cannot have a body: use plain HTTP/1.1"
                raise Problem(why, HTTPStatus.BAD_REQUEST)
            return b"".join(pieces)
    raise Problem(f"the body is over {most:,} bytes long", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


async def send_whole(send: Send, status: int, body: bytes, headers: Headers = ()) -> None:
    headers = [_IS_JSON, (b"content-length", b"%d" % len(body)), *headers] if body else []
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def send_reply(send: Send, shape: Shape, version: int, content: Content) -> None:
    name, first = next(iter(shape.fields[version].items()))
    if not isinstance(pages := content[name], AsyncIterator):
        await send_whole(send, 200, encode(shape.writer(version)(content)))
        return
    write, start, comma = first.kind.writer(version), b'{"%b":[' % name.encode(), b""
    assert write
    await send({"type": "http.response.start", "status": 200, "headers": [_IS_JSON]})
    await _send_part(send, start)
    async for page in pages:
        rows = iter(page)
        while some := write(itertools.islice(rows, _ROWS_AT_ONCE)):
            await _send_part(send, comma + encode(some)[1:-1])
            comma = b","
            await asyncio.sleep(0)  # A long listing must not hold the loop.
    rest = encode(shape.writer(version)(content | {name: ()}))
    await _send_part(send, rest.removeprefix(start), is_last=True)


async def _send_part(send: Send, part: bytes, *, is_last: bool = False) -> None:
    try:
        async with asyncio.timeout(READER_PATIENCE_S):
            await send({"type": "http.response.body", "body": part, "more_body": not is_last})
    except TimeoutError:
        raise ClientGone from None
