"""Prints a cluster's events through gRPC: watch_events.py SLURM_CONF [CURSOR [JOB_ID]]."""

import asyncio
import sys
from pathlib import Path

from grpclib.client import Channel
from grpclib.const import Cardinality
from grpclib.exceptions import GRPCError

from spur.conf.load import read_config
from spur.rpc.generated.spur.v1 import EventBatch, Watch
from spur.rpc.identity import read_key, tls_context
from spur.rpc.stream import WATCH_EVENTS


async def watch(slurm_conf: str, since: str = "", job_id: str = "0") -> None:
    config = read_config(Path(slurm_conf)).config
    tls = tls_context(read_key(config), server=False)
    host = config.loopback_address or config.controller_address
    async with (
        Channel(host, config.controller_port, ssl=tls) as channel,
        channel.request(WATCH_EVENTS, Cardinality.UNARY_STREAM, Watch, EventBatch) as stream,
    ):
        await stream.send_message(Watch(since, int(job_id)), end=True)
        async for batch in stream:
            for event in batch.events:
                print(event.to_json(), flush=True)


if __name__ == "__main__":
    try:
        asyncio.run(watch(*sys.argv[1:]))
    except GRPCError as error:
        sys.exit(f"{error.status.name}: {error.message}")
