"""Running the cluster: ping, figures, reconfigure and changes to nodes."""

import asyncio
import time
from http import HTTPStatus

from spur.cli.session import Failure
from spur.cli.views.json.controller import PING_REPLY, STATISTICS_REPLY, PingRow
from spur.cli.views.json.envelope import BARE_REPLY
from spur.cli.views.json.model import TEXT, Field, Shape, Words
from spur.host import calls
from spur.host.errors import ErrorCode
from spur.host.statistics import Statistics
from spur.rest.exchange import Exchange
from spur.rest.problems import Problem
from spur.rest.route import Content, Route

_RECONFIGURE_PATIENCE_S = 300


async def _ping(exchange: Exchange) -> Content:
    start = time.monotonic()
    await exchange.call(calls.Ping(), calls.Done)
    return {"pings": [PingRow(exchange.config.controller_host, True, time.monotonic() - start)]}


async def _statistics(exchange: Exchange) -> Content:
    return {"statistics": await exchange.call(calls.ShowStatistics(), Statistics)}


async def _reconfigure(exchange: Exchange) -> Content:
    await exchange.call(calls.Ping(), calls.Done)  # The next call would wait for its return.
    try:
        async with asyncio.timeout(_RECONFIGURE_PATIENCE_S):
            await exchange.call(calls.Reconfigure(), calls.Done)
    except TimeoutError:
        why = "the controller has not said how the reconfigure ended: see its log"
        raise Problem(why, HTTPStatus.GATEWAY_TIMEOUT, ErrorCode.NO_CONTROLLER) from None
    return {}


async def _update_nodes(exchange: Exchange) -> Content:
    changes = exchange.body
    listed = changes.pop("names", "")
    if not (names := exchange.subject or listed) or listed not in ("", names):
        raise Failure("name the nodes either in the path or in `name`")
    if not changes:
        raise Failure("No changes specified")
    if changes.get("state") in ("DOWN", "DRAIN") and not changes.get("reason"):
        raise Failure("a node is not downed or drained without a `reason`")
    await exchange.call(calls.UpdateNodes(names, **changes), calls.Done)
    return {}


# fmt: off
_NODE_CHANGES = Shape("update_node_msg", [
    Field("name", Words(), "The nodes, if the path names none", lambda n: {"names": ",".join(n)}),
    Field("state", Words("DOWN", "DRAIN", "IDLE", "RESUME", "UNDRAIN", most=1), "What to do",
          lambda states: {"state": states[0]} if states else {}),
    Field("reason", TEXT, "Why they are downed or drained"),
    Field("comment", TEXT, "A note"),
], refuses={"features", "features_act", "gres"}.__contains__)
ROUTES = [
    Route("GET", "ping/", "get_ping", "Ask whether the controller answers",
          _ping, PING_REPLY, "slurm_ping()"),
    Route("GET", "diag/", "get_diag", "Show what the controller has counted",
          _statistics, STATISTICS_REPLY, "slurm_get_statistics()"),
    Route("GET", "reconfigure/", "get_reconfigure", "Have the controller read its configuration",
          _reconfigure, BARE_REPLY, "slurm_reconfigure()"),
    Route("POST", "nodes/", "post_nodes", "Change some nodes",
          _update_nodes, BARE_REPLY, "slurm_update_node()", _NODE_CHANGES),
    Route("POST", "node/{node_name}", "post_node", "Change a node",
          _update_nodes, BARE_REPLY, "slurm_update_node()", _NODE_CHANGES),
]
# fmt: on
