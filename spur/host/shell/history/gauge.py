"""Answers sstat, by asking the nodes of a job's steps what their tasks have used so far."""

import itertools
import time
from collections.abc import Callable, Hashable
from typing import Any, cast

import trio
from msgspec.structs import replace

from spur.conf import hostlist
from spur.host.core.control import own_job
from spur.host.core.world import World
from spur.host.node_messages import Measure, Measured
from spur.host.readings import MeasureSteps, Runs
from spur.host.records import Step
from spur.host.shell.history.records import run_record, step_record
from spur.host.specs import User

_PATIENCE_S = 3


class Gauge:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._listeners: dict[tuple[Hashable, int], Callable[[Measured], None]] = {}

    def measured(self, peer: Hashable, report: Measured) -> None:
        if listener := self._listeners.pop((peer, report.number), None):
            listener(report)

    async def measure(self, world: World, user: User, request: MeasureSteps) -> Runs:
        job = own_job(world, user, request.job)
        steps = _chosen(world.state.steps_of_job[job.id], request)
        used = {step.id: step.used for step in steps}
        parts = [part for step in steps for part in world.state.parts_of_step[step.key]]
        unanswered = {next(self._numbers): part for part in parts}
        asked, all_have_answered = set[tuple[Hashable, int]](), trio.Event()
        answers = itertools.count(1)

        def take(report: Measured) -> None:
            part = unanswered.pop(report.number)
            if report.used:
                used[part.step_id] += report.used
            if next(answers) == len(asked):
                all_have_answered.set()

        for number, part in unanswered.items():
            if link := world.links.get(part.node):
                asked.add((link.peer, number))
                self._listeners[link.peer, number] = take
                cast(Any, link.peer).send(Measure(part.sluid, part.step_id, number))
        try:
            with trio.move_on_after(min(_PATIENCE_S, world.config.message_timeout_s / 2)):
                if asked:
                    await all_have_answered.wait()
        finally:
            for key in asked:
                self._listeners.pop(key, None)
        silent = sorted({part.node for part in unanswered.values()}, key=hostlist.natural_order)
        return Runs(
            now := time.time(),
            [run_record(job, now)],
            [replace(step_record(step), used=used[step.id]) for step in steps],
            silent_nodes=hostlist.compress(silent),
        )


def _chosen(steps: list[Step], request: MeasureSteps) -> list[Step]:
    if request.job.step_id is not None:
        return [step for step in steps if step.id == request.job.step_id]
    steps.sort(key=lambda step: step.id)
    return steps if request.all_steps else [step for step in steps if step.id >= 0][:1]
