"""The typed call WatchEvents. It asks for more only when HTTP/2 has taken the last batch."""

import asyncio
import itertools
from collections.abc import Callable

import grpclib.server
from grpclib.const import Status
from grpclib.exceptions import GRPCError
from msgspec.structs import replace

from spur.host.calls import Call, Refused, Reply
from spur.host.core.events import Called, Disconnected, Event
from spur.host.errors import ErrorCode
from spur.host.readings import Change, Events, JobChange, ReadEvents
from spur.host.specs import JobRef, User
from spur.rpc.generated.spur import v1

_EVENTS_PER_BATCH = 25
"""Typed encoding is slow, and holds the controller's loop."""


class _Watcher:
    def __init__(self) -> None:
        self.replies: asyncio.Queue[Reply] = asyncio.Queue()
        self.send = self.replies.put_nowait


async def serve_events(
    post: Callable[[Event], None], stream: grpclib.server.Stream[v1.Watch, v1.EventBatch]
) -> None:
    watch, peer = await stream.recv_message() or v1.Watch(), _Watcher()
    user = User(watch.uid, watch.uid, str(watch.uid))
    job = JobRef(watch.job_id) if watch.job_id else None
    request = ReadEvents(watch.since, job, most=_EVENTS_PER_BATCH)
    try:
        for number in itertools.count():
            post(Called(peer, Call(number, user, request)))
            answer = (await peer.replies.get()).answer
            if isinstance(answer, Refused):
                is_gone = answer.code == ErrorCode.INVALID_TIME
                status = Status.OUT_OF_RANGE if is_gone else Status.INVALID_ARGUMENT
                raise GRPCError(status, answer.detail)
            assert isinstance(answer, Events)
            events = [_typed(change, answer.cursor(change)) for change in answer.changes]
            await stream.send_message(v1.EventBatch(events, answer.cursor()))
            request = replace(request, since=answer.cursor(), wait=True)
    finally:
        post(Disconnected(peer))


def _typed(change: Change, cursor: str) -> v1.Event:
    if isinstance(change, JobChange):
        return v1.Event(cursor, change.at, job=v1.JobEvent(**change.public_fields()))
    return v1.Event(cursor, change.at, node=v1.NodeEvent(**change.public_fields()))
