"""Runs trio as a guest of uvloop, on which grpclib runs, so that both share one thread."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import trio


async def run_trio(function: Callable[[], Awaitable[None]]) -> None:
    loop = asyncio.get_running_loop()
    done: asyncio.Future[Any] = loop.create_future()
    trio.lowlevel.start_guest_run(
        function,
        run_sync_soon_threadsafe=loop.call_soon_threadsafe,
        run_sync_soon_not_threadsafe=loop.call_soon,
        done_callback=done.set_result,
        host_uses_signal_set_wakeup_fd=True,
    )
    (await done).unwrap()
