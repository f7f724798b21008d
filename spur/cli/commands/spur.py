"""Carries a request of `spur` to the controller. Its argument and its output are JSON."""

import math

import msgspec

from spur.cli.session import Failure, Session
from spur.host import calls
from spur.host.errors import Refusal
from spur.host.readings import Events, ReadEvents

Request = calls.ListHooks | calls.RecallHooks | calls.UnstickHooks | calls.Explain | ReadEvents

_ANSWERS: dict[type, type[calls.Answer]] = {
    calls.RecallHooks: calls.RecordedCalls,
    calls.Explain: calls.Explanation,
    ReadEvents: Events,
}


async def main(session: Session) -> int:
    try:
        request = msgspec.json.decode("".join(session.arguments), type=Request)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Failure(f"the request cannot be read: {error}") from None
    expected = _ANSWERS.get(type(request), calls.OutstandingCalls)
    wait_s = math.inf if isinstance(request, ReadEvents) and request.wait else None
    try:
        answer = await session.call(request, expected, wait_s=wait_s)
    except Refusal as refusal:
        about = f"job {request.job.id}: " if isinstance(request, calls.Explain) else ""
        raise Failure(about + (refusal.detail or str(refusal))) from None
    session.print(msgspec.json.encode(answer).decode())
    return 0
