"""Takes calls: answers them, keeps those that must wait, and makes each mutation count once."""

from collections import deque
from collections.abc import Generator, Hashable, Iterable

import msgspec
from msgspec.structs import replace

from spur.host import calls
from spur.host.calls import Answer, Call, Listing, Refused, Reply
from spur.host.core import arrays, control, nodes, outstanding, prospects, queries, steps
from spur.host.core.events import Called, Exit, Send
from spur.host.core.gates import Gates, Screening
from spur.host.core.naming import check_visible, find_job, foremost, jobs_named
from spur.host.core.schedule import EFFORT_PER_STEP, Scheduler
from spur.host.core.submit import checked_jobs, submit
from spur.host.core.timers import NEVER
from spur.host.core.world import World
from spur.host.errors import ErrorCode, PluginFault, Refusal
from spur.host.hook_calls import CallRecord, HookCall, HookResult
from spur.host.node_messages import Stop
from spur.host.records import Phase, Receipt
from spur.host.specs import User

MAX_INQUIRIES = 256
_WAIT_FOR_NODES_S = 2

Inquiry = Generator[None, None, Answer]
"""An answer that may take several steps."""

_decode_answer = msgspec.msgpack.Decoder(Answer).decode


class Desk:
    def __init__(self, world: World, scheduler: Scheduler) -> None:
        self._world, self._scheduler, self._gates = world, scheduler, Gates(world)
        self._inquiries: deque[tuple[Called, Inquiry, tuple[str, ...]]] = deque()
        self._stop_by = NEVER
        self._watched_by: dict[Hashable, dict[int, int]] = {}
        """The job that each waiting call is about, by peer and call id."""
        # Longer than a client goes on asking, even if it finds a new front on the way.
        self._receipt_life_s = 3 * world.config.message_timeout_s + 60
        self._purge_at = world.now + self._receipt_life_s if world.state.receipts.rows else NEVER

    def take(
        self, called: Called, screening: Screening | None = None, *, read_only: bool = False
    ) -> bool:
        """False if the call has to wait."""
        peer, call = called
        if isinstance(call.request, calls.Abandon):
            self._forget(peer, call.id)
            self._gates.withdraw(peer, call.id)
            return True
        messages = screening.messages if screening else ()
        try:
            answer = self._answer(called, screening, read_only)
        except (Refusal, PluginFault) as error:
            answer = self._refused(error, messages)
        if screening:
            self._record(screening, answer)
        if isinstance(answer, Generator):
            self._inquiries.append((called, answer, messages))
            return False
        if answer is None:
            return False
        if isinstance(answer, int):
            if self._watched_by.get(peer, {}).get(call.id, answer) != answer:
                self._forget(peer, call.id)
            self._world.watched.setdefault(answer, {})[peer, call.id] = called
            self._watched_by.setdefault(peer, {})[call.id] = answer
            return False
        self._forget(peer, call.id)
        *firsts, last = queries.in_slices(answer) if isinstance(answer, Listing) else [answer]
        self._world.effects += [Send(peer, Reply(call.id, each, more=True)) for each in firsts]
        self._world.effects.append(Send(peer, Reply(call.id, last)))
        return True

    def pursue_inquiries(self) -> bool:
        """Whether any is left."""
        self._scheduler.effort = EFFORT_PER_STEP // 2
        while self._inquiries and not self._scheduler.is_spent:
            (peer, call), inquiry, messages = self._inquiries[0]
            try:
                next(inquiry)
                break
            except StopIteration as end:
                answer = end.value
                if isinstance(answer, calls.Estimate):
                    answer = replace(answer, messages=messages)
            except (Refusal, PluginFault) as error:
                answer = self._refused(error, messages)
            self._inquiries.popleft()
            self._world.effects.append(Send(peer, Reply(call.id, answer)))
        return bool(self._inquiries)

    def gate_ended(self, call: HookCall, result: HookResult) -> None:
        if screening := self._gates.call_ended(call, result):
            self.take(screening.called, screening)

    def wake(self, job_ids: Iterable[int]) -> None:
        """Try the calls that wait for these jobs again, in the order in which they came."""
        for job_id in job_ids:
            no_room_for = set()
            for called in list(self._world.watched.get(job_id, {}).values()):
                request = called.call.request
                if not isinstance(request, calls.CreateStep):
                    self.take(called)
                    continue
                size = (
                    request.spec.resources,
                    request.spec.exact,
                    request.spec.overlap,
                    request.more,
                )
                if size not in no_room_for and not self.take(called):
                    no_room_for.add(size)

    def disconnected(self, peer: Hashable) -> None:
        self._gates.withdraw(peer)
        for call_id in list(self._watched_by.get(peer, ())):
            self._forget(peer, call_id)

    def purge_receipts(self) -> float:
        """Returns when to do it again."""
        world, receipts = self._world, self._world.state.receipts
        if self._purge_at <= world.now:
            oldest = world.now - self._receipt_life_s
            for key in [key for key, receipt in receipts.rows.items() if receipt.at <= oldest]:
                del receipts[key]
            self._purge_at = world.now + self._receipt_life_s / 4 if receipts.rows else NEVER
        return self._purge_at

    def stop_if_asked(self) -> float:
        """Nodes get a moment to call after a restart. Returns when to look again."""
        world = self._world
        if self._stop_by != NEVER and (not world.expected or world.now >= self._stop_by):
            for name in world.links:
                world.order(name, Stop())
            world.effects.append(Exit())
            self._stop_by = NEVER
        return self._stop_by

    def _refused(self, error: Refusal | PluginFault, messages: tuple[str, ...]) -> Refused:
        if isinstance(error, Refusal):
            return Refused(error.code, error.detail, messages)
        self._world.log("error", str(error))
        return Refused(ErrorCode.INTERNAL, str(error), messages)

    def _check_room_for_inquiry(self, read_only: bool) -> None:
        if read_only or len(self._inquiries) >= MAX_INQUIRIES:
            raise Refusal(ErrorCode.BUSY, "the controller cannot work out a forecast just now")

    def _forget(self, peer: Hashable, call_id: int) -> None:
        if (job_id := self._watched_by.get(peer, {}).pop(call_id, None)) is not None:
            del self._world.watched[job_id][peer, call_id]
            if not self._world.watched[job_id]:
                del self._world.watched[job_id]
            if not self._watched_by[peer]:
                del self._watched_by[peer]

    def _record(self, screening: Screening, answer: Answer | Inquiry | int | None) -> None:
        for index, record in screening.records:
            if isinstance(answer, calls.Submitted):
                record = CallRecord(
                    replace(record.call, job_id=answer.job_id + index), record.result
                )
            self._world.effects.append(record)

    def _answer(
        self, called: Called, screening: Screening | None, read_only: bool
    ) -> Answer | Inquiry | int | None:
        """The answer; or the id of the job that must change first; or None while hooks judge."""
        world, call, request = self._world, called.call, called.call.request
        if isinstance(request, calls.ListHooks):
            return outstanding.list_calls(world, self._gates, call.user)
        if isinstance(request, calls.Query):
            return queries.answer(self._scheduler, world, call.user, request)
        if isinstance(request, calls.Explain):
            self._check_room_for_inquiry(read_only)
            job = check_visible(world, call.user, foremost(jobs_named(world, request.job)))
            is_private = world.only_sees_own(call.user)
            return prospects.explain(self._scheduler, world, job, names_others=not is_private)
        if isinstance(request, calls.WaitForJob | calls.WaitForStep):
            return self._wait(call.user, request)
        if isinstance(request, calls.Shutdown):
            return self._shut_down(call, read_only)
        if not isinstance(request, calls.Mutation):
            raise Refusal(ErrorCode.NOT_SUPPORTED)

        key = b"%d:%b" % (call.user.uid, call.token)
        if receipt := world.state.receipts.get(key):
            answer: Answer = _decode_answer(receipt.answer)
            return answer
        if read_only:
            raise Refusal(ErrorCode.NO_SPACE, "the controller cannot write to StateSaveLocation")
        is_guarded = not screening and self._gates.guard(request)
        if is_guarded and not (screening := self._gates.begin(called)):
            return None
        if screening and screening.refusal:
            raise screening.refusal
        if isinstance(request, calls.Submit) and request.test_only:
            self._check_room_for_inquiry(read_only)
            jobs, *_ = checked_jobs(
                world, call.user, request, screening.submission if screening else None
            )
            return prospects.estimate(self._scheduler, world, jobs)
        result = self._mutate(call, request, screening)
        if screening and isinstance(result, calls.Submitted | calls.Verdicts):
            result = replace(result, messages=screening.messages)
        if call.token and not isinstance(result, int):
            world.state.receipts[key] = Receipt(msgspec.msgpack.encode(result), world.now)
            self._purge_at = min(self._purge_at, world.now + self._receipt_life_s)
        return result

    def _mutate(
        self, call: Call, request: calls.Mutation, screening: Screening | None
    ) -> Answer | int:
        world, user = self._world, call.user
        match request:
            case calls.Submit():
                return submit(world, user, request, screening.submission if screening else None)
            case calls.CreateStep():
                job = find_job(world, request.job)
                try:
                    return steps.create_step(world, user, job, request)
                except Refusal as refusal:
                    if refusal.code == ErrorCode.NODES_BUSY and request.wait:
                        return job.leader_id
                    raise
            case calls.EndAllocation():
                return control.end_allocation(world, user, request)
            case calls.UpdateNodes():
                return nodes.update_nodes(world, user, request)
            case calls.UpdatePartition():
                return control.update_partition(world, user, request)
            case calls.UnstickHooks():
                return outstanding.unstick(world, user, request)
        return control.control_jobs(world, user, request, screening.wishes if screening else ())

    def _wait(self, user: User, request: calls.WaitForJob | calls.WaitForStep) -> Answer | int:
        world = self._world
        job_id = request.job_id if isinstance(request, calls.WaitForStep) else request.id
        is_for_array = isinstance(request, calls.WaitForJob) and request.whole_array
        if is_for_array and (tally := world.relatives.arrays.get(job_id)):
            check_visible(world, user, world.state.jobs[next(iter(tally.rows))])
            return next(iter(tally.unfinished), None) or Listing(
                world.now, jobs=[arrays.summed_up(world, job_id)]
            )
        job = check_visible(world, user, find_job(world, calls.JobRef(job_id)))
        if isinstance(request, calls.WaitForStep):
            is_same_run = request.sluid == job.sluid
            if is_same_run and (left := steps.pieces_of(world, job, request.step_id)):
                return left[0].job_id
            has_come = True
        else:
            has_come = job.phase >= (Phase.RUNNING if request.running else Phase.FINISHED)
        query = calls.ListJobs((job_id,))
        return queries.list_jobs(self._scheduler, world, query) if has_come else job_id

    def _shut_down(self, call: Call, read_only: bool) -> Answer:
        if not self._world.is_operator(call.user):
            raise Refusal(ErrorCode.INVALID_USER)
        if call.request == calls.Shutdown(nodes_too=True):
            if read_only:
                detail = "the nodes are cut off; `scontrol shutdown slurmctld` stops the controller"
                raise Refusal(ErrorCode.NO_SPACE, detail)
            self._stop_by = min(self._stop_by, self._world.now + _WAIT_FOR_NODES_S)
        else:
            self._world.effects.append(Exit())
        return calls.Done()
