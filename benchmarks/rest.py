"""Submitting held jobs through the REST API, and listing them."""

import asyncio
import json
import re
import time
import urllib.request
from collections.abc import Iterator

import psutil
import uvloop

from benchmarks.commands import Site

JOBS = 9000
"""Under the default MaxJobCount."""
CONNECTIONS = 8


def _submission(token: str, number: int, folder: str) -> bytes:
    job = {
        "name": f"sample-{number}",
        "script": f"#!/bin/sh\n./align --input {number}.dat\n",
        "environment": ["PATH=/usr/bin:/bin", f"SAMPLE={number}"],
        "current_working_directory": folder,
        "time_limit": {"set": True, "number": 5 + number % 200},
        "memory_per_node": {"set": True, "number": 64 + number % 16},
        "account": "physics",
        "hold": True,
    }
    body = json.dumps({"job": job})
    return (
        f"POST /slurm/v0.0.46/job/submit HTTP/1.1\r\nHost: spur\r\nX-SLURM-USER-TOKEN: {token}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


async def _send_all(address: str, requests: Iterator[bytes]) -> None:
    async def one_by_one() -> None:
        host, _, port = address.partition(":")
        reader, writer = await asyncio.open_connection(host, port)
        for request in requests:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
            assert head.startswith(b"HTTP/1.1 200"), body
        writer.close()

    await asyncio.gather(*(one_by_one() for _ in range(CONNECTIONS)))


def run(site: Site) -> Iterator[tuple[str, str]]:
    address = (site.folder / "spurrestd.address").read_text().strip()
    token = site.run("scontrol", "token").decode().strip().removeprefix("SLURM_JWT=")
    server, controller = (
        psutil.Process(int((site.folder / f"run/{name}.pid").read_text()))
        for name in ("spurrestd", "spurctld")
    )
    requests = [_submission(token, number, str(site.folder)) for number in range(JOBS)]
    before = {each: sum(each.cpu_times()[:2]) for each in (server, controller)}
    start = time.perf_counter()
    uvloop.run(_send_all(address, iter(requests)))
    rate = JOBS / (time.perf_counter() - start)
    yield f"REST: held jobs over {CONNECTIONS} connections", f"{rate:,.0f} a second"
    for name, process in (("spurrestd", server), ("spurctld", controller)):
        spent_s = sum(process.cpu_times()[:2]) - before[process]
        yield f"REST: CPU of {name} for each", f"{1e6 * spent_s / JOBS:.0f} µs"

    query = urllib.request.Request(
        f"http://{address}/slurm/v0.0.46/jobs", headers={"X-SLURM-USER-TOKEN": token}
    )
    spent_s, start = sum(server.cpu_times()[:2]), time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(query) as reply:
        text = reply.read()
    seconds, spent_s = time.perf_counter() - start, sum(server.cpu_times()[:2]) - spent_s
    assert len(json.loads(text)["jobs"]) == JOBS
    yield f"REST: GET jobs, of {JOBS:,}", f"{1e3 * seconds:.0f} ms"
    yield "REST: CPU of spurrestd for it", f"{1e3 * spent_s:.0f} ms"
    yield "REST: spurrestd's resident memory after it", f"{server.memory_info().rss >> 20} MiB"
