"""Takes requests through job_submit and job_modify hooks before they are carried out.

Nothing here is stored: a request that a restart cuts off has changed nothing, and is sent again.
"""

import itertools
from collections.abc import Generator, Hashable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from spur.host import calls
from spur.host.calls import Refused, Submit
from spur.host.core import control, describe
from spur.host.core.events import Called, StopCall
from spur.host.core.submit import check_submission
from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.hook_calls import CallRecord, Ending, HookCall, HookResult
from spur.host.records import Job
from spur.host.views import MAX_MESSAGE_LINES, JobRequest

MAX_WAITING_REQUESTS = 10_000

Steps = Generator[HookCall, HookResult, None]

_encode = msgspec.msgpack.Encoder().encode
_decode_changes = msgspec.msgpack.Decoder(dict[str, Any]).decode
_decode_request = msgspec.msgpack.Decoder(JobRequest).decode


class Screening:
    """One request on its way through. Its steps yield each call, and are sent its result."""

    call: HookCall

    def __init__(self, world: World, called: Called, number: int) -> None:
        self._world, self.called, self._number = world, called, number
        self.since = world.now
        self.messages: tuple[str, ...] = ()
        self.records: list[tuple[int, CallRecord]] = []
        """Each with the index of its component or job."""
        self.refusal: Refusal | None = None
        self.submission: Submit | None = None
        self.wishes: list[JobRequest | Refused] = []
        request = called.call.request
        if isinstance(request, Submit):
            self._steps = self._submit(request)
        else:
            assert isinstance(request, control.Modification)
            self._steps = self._modify(request)

    def go_on(self, result: HookResult | None) -> bool:
        """False once it is through."""
        try:
            self.call = self._steps.send(result) if result else next(self._steps)
        except StopIteration:
            return False
        except Refusal as refusal:
            self.refusal = refusal
            return False
        self._world.effects.append(self.call)
        return True

    def _submit(self, request: Submit) -> Steps:
        check_submission(self._world, self.called.call.user, request)
        specs, program, environment = list(request.specs), request.program, request.environment
        for index, spec in enumerate(specs):
            origin = describe.origin(spec, index if len(specs) > 1 else None)
            wish = JobRequest(**describe.asked(spec), origin=origin)
            if origin.is_batch:
                wish.script, wish.environment = program, environment
            if changes := (yield from self._ask("job_submit", index, wish)):
                specs[index] = describe.with_changes(spec, changes)
                program = changes.get("script", program)
                environment = changes.get("environment", environment)
        self.submission = Submit(tuple(specs), program, environment)

    def _modify(self, request: control.Modification) -> Steps:
        control.check_job_count(request)
        for index, ref in enumerate(request.jobs):
            try:
                job = control.own_job(self._world, self.called.call.user, ref)
                wish = replace(control.wish_for(self._world, self.called.call.user, job, request))
                yield from self._ask("job_modify", index, wish, job)
                self.wishes.append(wish)
            except Refusal as refusal:
                self.wishes.append(Refused(refusal.code, refusal.detail))

    def _ask(
        self, hook: str, index: int, wish: JobRequest, job: Job | None = None
    ) -> Generator[HookCall, HookResult, dict[str, Any]]:
        """Let each plugin change `wish`. Returns what they have changed, or raises Refusal."""
        world, user, changes = self._world, self.called.call.user, {}
        arguments = {"request": wish, "user": user, "partitions": world.partition_views}
        if job:
            arguments["job"] = describe.job_view(job)
        about = (job.id, job.user.uid) if job else (0, user.uid)
        for plugin in world.plan.plugins[hook]:
            timeout_s = world.config.hooks.job_submit_timeout_s
            call = HookCall(plugin, hook, _encode(arguments), timeout_s, *about, self._number)
            result = yield call
            self.records.append((index, CallRecord(call, result)))
            self.messages = (*self.messages, *result.told)[:MAX_MESSAGE_LINES]
            if result.ending is not Ending.SUCCEEDED:
                raise self._refusal(call, result)
            if result.value:
                typed = _decode_request(result.value)
                for name in _decode_changes(result.value):
                    setattr(wish, name, value := getattr(typed, name))
                    changes[name] = value
        return changes

    def _refusal(self, call: HookCall, result: HookResult) -> Refusal:
        if result.ending is Ending.REFUSED:
            return Refusal(result.code, result.message)
        self._world.log("error", f"{call.label}: {result.message}")
        has_code = result.ending is Ending.RAISED and result.code
        return Refusal(result.code if has_code else ErrorCode.INTERNAL, result.message)


class Gates:
    def __init__(self, world: World) -> None:
        self._world = world
        self._numbers = itertools.count(1)
        self._by_number: dict[int, Screening] = {}
        self._by_peer: dict[Hashable, dict[int, int]] = {}
        """The number of each request, by its call's id."""

    def __iter__(self) -> Iterator[Screening]:
        return iter(self._by_number.values())

    def guard(self, request: calls.Request) -> bool:
        if isinstance(request, Submit):
            return bool(self._world.plan.plugins["job_submit"])
        is_update = isinstance(request, control.Modification)
        return is_update and bool(self._world.plan.plugins["job_modify"])

    def begin(self, called: Called) -> Screening | None:
        """The screening, if it is over already. Raises Refusal."""
        peer, call = called
        if call.id in self._by_peer.get(peer, ()):
            return None
        if len(self._by_number) >= MAX_WAITING_REQUESTS:
            detail = f"{MAX_WAITING_REQUESTS:,} requests are waiting for the site's job_submit hook"
            raise Refusal(ErrorCode.BUSY, detail)
        screening = Screening(self._world, called, number := next(self._numbers))
        if not screening.go_on(None):
            return screening
        self._by_number[number] = screening
        self._by_peer.setdefault(peer, {})[call.id] = number
        return None

    def call_ended(self, call: HookCall, result: HookResult) -> Screening | None:
        """The screening, if that was its last call."""
        if not (screening := self._by_number.get(call.run)):
            self._world.effects.append(CallRecord(call, result))
        if not screening or screening.go_on(result):
            return None
        return self._remove(screening.called.peer, screening.called.call.id)

    def withdraw(self, peer: Hashable, call_id: int | None = None) -> None:
        """Nobody waits for one or all of a peer's requests, so they must not take effect."""
        waiting = self._by_peer.get(peer, {})
        for each in list(waiting) if call_id is None else waiting.keys() & {call_id}:
            self._world.effects.append(StopCall(self._remove(peer, each).call))

    def _remove(self, peer: Hashable, call_id: int) -> Screening:
        number = self._by_peer[peer].pop(call_id)
        if not self._by_peer[peer]:
            del self._by_peer[peer]
        return self._by_number.pop(number)
