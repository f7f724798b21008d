"""Opening a stream to the controller."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator

import h2.exceptions
import msgspec
from grpclib.client import Channel
from grpclib.const import Cardinality
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from spur.conf.model import Config
from spur.rpc.generated.spur.v1 import Batch, Greeting
from spur.rpc.stream import HELLO, PROTOCOL_VERSION, BatchStream

_NETWORK_ERRORS = (
    OSError,
    GRPCError,
    ProtocolError,
    StreamTerminatedError,
    h2.exceptions.H2Error,
    msgspec.DecodeError,
)


class ConnectionLost(Exception):
    pass


@contextlib.asynccontextmanager
async def dial(config: Config, tls: ssl.SSLContext, route: str) -> AsyncIterator[BatchStream]:
    """Whatever goes wrong with the connection, here or in the block, raises ConnectionLost."""
    host = config.loopback_address or config.controller_address
    channel = Channel(host, config.controller_port, ssl=tls)
    try:
        async with asyncio.timeout(config.message_timeout_s):
            await _greet(channel, config)
        async with channel.request(route, Cardinality.STREAM_STREAM, Batch, Batch) as stream:
            await stream.send_request()
            yield BatchStream(stream)
            raise ConnectionLost("the connection was closed")
    except ssl.SSLCertVerificationError as error:
        raise ConnectionLost("the controller has a different slurm.key") from error
    except _NETWORK_ERRORS as error:
        raise ConnectionLost(str(error) or type(error).__name__) from error
    finally:
        channel.close()


async def _greet(channel: Channel, config: Config) -> None:
    ours = Greeting(cluster_name=config.cluster_name, protocol_version=PROTOCOL_VERSION)
    async with channel.request(HELLO, Cardinality.UNARY_UNARY, Greeting, Greeting) as stream:
        await stream.send_message(ours, end=True)
        theirs = await stream.recv_message() or Greeting()
    if theirs != ours:
        raise ConnectionLost(
            f"the controller serves cluster {theirs.cluster_name} in protocol"
            f" {theirs.protocol_version}, not {ours.cluster_name} in {ours.protocol_version}"
        )
