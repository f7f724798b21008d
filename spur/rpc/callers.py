"""Takes the calls of one stream to the controller: a front's own, or a token bearer's."""

from collections.abc import Callable

import msgspec

from spur.conf.model import Value
from spur.host import calls
from spur.host.calls import Bearer, Call, Reply
from spur.host.core.events import Called, Event
from spur.host.errors import ErrorCode, Refusal
from spur.host.specs import User
from spur.rpc.stream import BatchStream
from spur.rpc.tokens import Tokens
from spur.rpc.vetting import read_request

MAX_OPEN_CALLS = 10_000

_NOBODY = User(-1, -1, "")


class BearerCall(Value, frozen=True):
    """A Call whose request is not read until its token has been checked."""

    id: int
    user: Bearer
    request: msgspec.Raw
    token: bytes = b""


class Caller:
    """The peer that the controller sees."""

    def __init__(
        self, stream: BatchStream, post: Callable[[Event], None], tokens: Tokens | None
    ) -> None:
        self._stream, self._post, self._tokens = stream, post, tokens
        self._open: set[int] = set()

    def take(self, call: Call) -> None:
        """From a front, which vouches for the user."""
        try:
            if isinstance(call.request, calls.WhoAmI):
                self.send(Reply(call.id, calls.Identity(call.user)))
            elif isinstance(call.request, calls.IssueToken):
                token = self._known_tokens().issue(call.user, call.request)
                self.send(Reply(call.id, calls.Token(token)))
            else:
                self._post(Called(self, call))
        except Refusal as refusal:
            self._refuse(call.id, refusal)

    def take_with_token(self, call: BearerCall) -> None:
        """From any user of a front's host."""
        if call.id in self._open or self._stream.backlog > MAX_OPEN_CALLS:
            self._give_up(call.id)
            return
        try:
            user, request = self._known_tokens().user_of(call.user), read_request(call.request)
            if len(self._open) >= MAX_OPEN_CALLS:
                raise Refusal(ErrorCode.BUSY, f"{MAX_OPEN_CALLS:,} requests wait for an answer")
        except Refusal as refusal:
            self._refuse(call.id, refusal)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            self._refuse(call.id, Refusal(ErrorCode.UNSPECIFIED, str(error)[:200]))
        else:
            if not isinstance(request, calls.Abandon):
                self._open.add(call.id)
                self.take(Call(call.id, user, request, call.token))

    def send(self, reply: Reply) -> None:
        if not reply.more:
            self._open.discard(reply.id)
        self._stream.send(reply)

    def close(self) -> None:
        self._stream.close()

    def _give_up(self, call_id: int) -> None:
        """An id comes again only to abandon its call, which needs no token that still holds."""
        if call_id in self._open:
            self._open.remove(call_id)
            self._post(Called(self, Call(call_id, _NOBODY, calls.Abandon())))
        else:
            self.close()  # It sends without reading.

    def _refuse(self, call_id: int, refusal: Refusal) -> None:
        detail = refusal.detail.encode(errors="replace").decode()  # Or it would break the stream.
        self.send(Reply(call_id, calls.Refused(refusal.code, detail)))

    def _known_tokens(self) -> Tokens:
        if not self._tokens:
            raise Refusal(ErrorCode.AUTHENTICATION, "slurm.conf lacks AuthAltTypes=auth/jwt")
        return self._tokens
