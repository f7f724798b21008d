"""The ASGI application: route, authenticate, check, ask the controller, reply."""

import hashlib
import itertools
import logging
import re
from collections.abc import Collection, Mapping
from http import HTTPStatus
from urllib.parse import parse_qsl

from msgspec import Raw

from spur.cli.session import Failure
from spur.cli.users import group_name
from spur.cli.views.json.envelope import BARE_REPLY, Origin, envelope
from spur.cli.views.json.model import LATEST, MAX_FIELDS, BadField, Reading, encode
from spur.conf.model import Config
from spur.host.calls import Bearer, Identity, WhoAmI
from spur.host.errors import ErrorCode, Refusal
from spur.host.specs import User
from spur.rest import asgi, openapi
from spur.rest.asgi import Receive, Scope, Send
from spur.rest.exchange import Exchange
from spur.rest.problems import UNPARSABLE, Problem, problem_of
from spur.rest.route import Content, NotModified, Route
from spur.rest.router import Endpoint, Router
from spur.rpc.client import Client

BODY_BYTES_BESIDE_SCRIPT = 8 << 20
MAX_BODY_MARKS = 400_000
"""Strings, and the commas between values."""

_DOCUMENT_PATHS = (("openapi", "v3"), ("openapi",), ("openapi.json",))
_PLUGINS = {"slurm": "openapi/slurmctld", "slurmdb": "openapi/slurmdbd"}
_KNOWN_BEARERS = 4096
# The closing quote is optional so that a string without one is scanned only once.
_MARK = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|,', re.DOTALL)
_log = logging.getLogger(__name__)


class App:
    def __init__(
        self, config: Config, client: Client, apis: Collection[str], versions: Collection[int]
    ) -> None:
        self._config, self._client, self._router = config, client, Router(apis, versions)
        self._document = encode(openapi.document(self._router.served))
        self._users: dict[Bearer, tuple[User, str]] = {}
        """With their groups' names. It grants nothing: the controller checks each call's token."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        parts = tuple(filter(None, scope["path"].split("/")))
        if parts in _DOCUMENT_PATHS and scope["method"] == "GET":
            await asgi.send_whole(send, 200, self._document)
            return
        headers = dict(scope["headers"])
        exchange = Exchange(self._config, self._client, _bearer(headers))
        endpoint, exchange.subject = self._router.find(parts)
        version = endpoint.version if endpoint else LATEST
        try:
            route = _route(endpoint, scope["method"])
            exchange.source = route.source
            await self._identify(exchange)
            await self._read(exchange, route, version, scope, headers, receive)
            content = await route.handle(exchange)
        except NotModified:
            await asgi.send_whole(send, HTTPStatus.NOT_MODIFIED, b"")
        except asgi.ClientGone:
            pass
        except (Problem, Refusal, Failure, BadField) as error:
            problem = _as_problem(error)
            content = self._refused(exchange, problem, version, scope)
            body = encode(BARE_REPLY.writer(version)(content))
            await asgi.send_whole(send, problem.status, body, _hints(problem.status, endpoint))
        else:
            content |= self._envelope(exchange, version, scope, _PLUGINS[route.api])
            try:
                await asgi.send_reply(send, route.reply, version, content)
            except (Refusal, asgi.ClientGone) as error:
                # The reply stays unfinished, so that no client takes it for the whole.
                _log.warning("a listing is cut short: %s", str(error) or "nobody reads it")

    async def _identify(self, exchange: Exchange) -> None:
        if not exchange.bearer.token:
            why = "give a token in X-SLURM-USER-TOKEN, or as `Authorization: Bearer`"
            raise Refusal(ErrorCode.AUTHENTICATION, why)
        if not (known := self._users.get(exchange.bearer)):
            user = (await exchange.call(WhoAmI(), Identity)).user
            if len(self._users) >= _KNOWN_BEARERS:
                self._users.clear()
            known = self._users[exchange.bearer] = user, group_name(user.gid)
        exchange.user, exchange.group_name = known

    async def _read(
        self,
        exchange: Exchange,
        route: Route,
        version: int,
        scope: Scope,
        headers: Mapping[bytes, bytes],
        receive: Receive,
    ) -> None:
        reading, body = Reading(version, exchange.warn), b""
        if query := scope["query_string"]:
            exchange.query = route.query.read_fields(_parameters(query), reading, "")
        if asgi.has_body(headers):
            most = self._config.max_script_bytes + BODY_BYTES_BESIDE_SCRIPT
            body = await asgi.read_body(receive, headers, most)
        if route.body:
            _check_media_type(headers)
            _check_marks(body)
            try:
                exchange.body = route.body.read(Raw(body), reading, "")
            except RecursionError:
                raise _malformed("the JSON is nested too deeply") from None
            except ValueError as error:
                raise _malformed(str(error)) from None
        elif body.translate(None, b" \t\r\n") not in (b"", b"{}"):
            raise Problem("this request takes no body: its parameters go in the query")
        if key := headers.get(b"idempotency-key"):
            # A key that comes back with another request must not be given the old answer.
            request = (key, route.method.encode(), scope["raw_path"], query, body)
            exchange.token = hashlib.blake2b(b"\0".join(request), digest_size=16).digest()
            exchange.has_key = True

    def _refused(self, exchange: Exchange, problem: Problem, version: int, scope: Scope) -> Content:
        if problem.status == HTTPStatus.UNAUTHORIZED:
            self._users.pop(exchange.bearer, None)
        error = problem.error
        description = "\n".join((error.description, *exchange.messages))
        exchange.errors.append(
            error._replace(
                description=description.encode(errors="replace").decode(),
                source=error.source or exchange.source,
            )
        )
        return self._envelope(exchange, version, scope, "")

    def _envelope(self, exchange: Exchange, version: int, scope: Scope, plugin: str) -> Content:
        peer = "{}:{}".format(*scope["client"]) if scope["client"] else ""
        cluster, user = self._config.cluster_name, exchange.user.name
        origin = Origin(version, cluster, user, exchange.group_name, peer, plugin)
        return envelope(origin, exchange.errors, exchange.warnings)


def _bearer(headers: Mapping[bytes, bytes]) -> Bearer:
    scheme, _, credential = headers.get(b"authorization", b"").partition(b" ")
    token = headers.get(b"x-slurm-user-token") or credential * (scheme.lower() == b"bearer")
    name = headers.get(b"x-slurm-user-name", b"")
    return Bearer(token.strip().decode(errors="replace"), name.decode(errors="replace"))


def _route(endpoint: Endpoint | None, method: str) -> Route:
    if not endpoint:
        raise Problem("there is no such path: /openapi/v3 lists them", HTTPStatus.NOT_FOUND)
    if not (route := endpoint.by_method.get(method)):
        why = f"this path takes only {' and '.join(endpoint.by_method)}"
        raise Problem(why, HTTPStatus.METHOD_NOT_ALLOWED)
    return route


def _parameters(query: bytes) -> dict[str, Raw]:
    """One that is given again adds to its list."""
    try:
        pairs = parse_qsl(query.decode(), True, errors="strict", max_num_fields=MAX_FIELDS)
    except ValueError as error:
        raise _malformed(f"the query: {error}") from None
    texts: dict[str, str] = {}
    for name, text in pairs:
        texts[name] = f"{texts[name]},{text}" if name in texts else text
    return {name: Raw(encode(text)) for name, text in texts.items()}


def _check_media_type(headers: Mapping[bytes, bytes]) -> None:
    media_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
    if media_type != b"application/json":
        why = "send the body as `Content-Type: application/json`"
        raise Problem(why, HTTPStatus.UNSUPPORTED_MEDIA_TYPE)


def _check_marks(body: bytes) -> None:
    """Decoding costs time and memory for each value, before any field's own limit applies."""
    if len(body) > MAX_BODY_MARKS and any(
        itertools.islice(_MARK.finditer(body), MAX_BODY_MARKS, None)
    ):
        why = f"the body has over {MAX_BODY_MARKS:,} strings and commas between values"
        raise Problem(why, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


def _malformed(why: str) -> Problem:
    return Problem(why, HTTPStatus.BAD_REQUEST, UNPARSABLE)


def _as_problem(error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, Refusal):
        return problem_of(error)
    return (
        Problem(str(error), code=UNPARSABLE) if isinstance(error, BadField) else Problem(str(error))
    )


def _hints(status: HTTPStatus, endpoint: Endpoint | None) -> asgi.Headers:
    if status == HTTPStatus.METHOD_NOT_ALLOWED and endpoint:
        return [(b"allow", ", ".join(endpoint.by_method).encode())]
    return [(b"www-authenticate", b"Bearer")] if status == HTTPStatus.UNAUTHORIZED else []
