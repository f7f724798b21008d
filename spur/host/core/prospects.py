"""Why a job waits and when it should start, from the real selector and scheduler.

These are generators, which pause whenever they have used a step's effort.
"""

import heapq
import itertools
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial, reduce
from operator import or_

from msgspec.structs import replace

from spur.conf import hostlist
from spur.conf.units import format_mib
from spur.host.calls import Estimate, Explanation, Hurdle, Prospect
from spur.host.core.constraints import Choice
from spur.host.core.filters import filters_of
from spur.host.core.ledger import Ledger, Need, part_of
from spur.host.core.queries import as_of_now
from spur.host.core.queue import Kind, as_waiting, kind_of, wishes_of
from spur.host.core.routes import growing_demands, need_of, plain_route
from spur.host.core.schedule import Scheduler
from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.placement import Demand
from spur.host.records import Job, Route
from spur.host.scheduling import LONGEST_S, Forecast, WaitingJob
from spur.host.specs import Resources

MOST_JOBS_NAMED = 10

_NODES_AT_ONCE = 256
_LAST_COUNT = re.compile(r"([^,]*:)([0-9]+)((?:,.*)?)")

Shrink = Callable[[int], tuple[str, Resources]]
"""For a smaller size: the option that asks for it, and the resources."""


def estimate(
    scheduler: Scheduler, world: World, group: Sequence[Job]
) -> Generator[None, None, Estimate]:
    """For jobs that are not submitted."""
    found: list[tuple[Forecast, str]] = []
    for route in group[0].routes:
        job = _imagined(world, group, route)
        if scheduler.could_run(job) and (
            forecast := (yield from world.hooks.estimate_start(job, scheduler))
        ):
            found.append((forecast, route.partition))
    if not found:
        raise Refusal(ErrorCode.NO_SUCH_PARTITION_NOW, "its nodes or partition are out of service")
    (start, placement), partition = min(found, key=lambda each: each[0].start)
    shares = [each.share for each in placement.components[0]]
    return Estimate(
        group[0].id,
        _if_known(world, max(start, *(each.eligible_at for each in group))),
        sum(share.cpus for share in shares),
        hostlist.compress(share.node for share in shares),
        partition,
    )


def explain(
    scheduler: Scheduler, world: World, job: Job, *, names_others: bool
) -> Generator[None, None, Explanation]:
    prospects = []
    for waiting in list(world.queue.entries.get(job.leader_id, ())):
        route = kind_of(waiting).wishes[job.group_offset][1]
        prospect = yield from _hurdles(scheduler, world, job, route)
        if scheduler.could_run(waiting):
            prospect = yield from _with_forecast(scheduler, world, waiting, prospect)
        if not job.group:
            options = yield from _smaller_requests(scheduler, world, job, route)
            prospect = replace(prospect, would_start_with=options)
        prospects.append(
            prospect if names_others else replace(prospect, first_ahead=(), last_in_the_way=())
        )
    shown = as_of_now(scheduler, world, world.state.jobs.get(job.id) or job, {})
    return Explanation(world.now, shown, tuple(prospects))


def _imagined(world: World, group: Sequence[Job], route: Route) -> WaitingJob:
    wishes = wishes_of(group, route)
    return as_waiting(wishes, world.tier_of(route.partition), Kind(None, wishes))


def _if_known(world: World, start: float) -> float | None:
    """Not if it waits for a job that has no time limit."""
    return start if start < world.now + LONGEST_S / 2 else None


def _hurdles(
    scheduler: Scheduler, world: World, job: Job, route: Route
) -> Generator[None, None, Prospect]:
    """Each node is counted for the first thing that rules it out."""
    asked, hurdles = job.spec.resources, []
    left = world.partition_nodes.get(route.partition, 0)
    prospect = Prospect(route.partition, left.bit_count(), route.demand.min_nodes)

    def keep(nodes: int, what: str, by: str = "") -> None:
        nonlocal left
        if ruled_out := (left & ~nodes).bit_count():
            hurdles.append(Hurdle(what, ruled_out, by))
        left &= nodes

    try:
        need = need_of(world, asked, route, job.user.uid)
    except Refusal as refusal:
        keep(0, refusal.detail)
        return replace(prospect, hurdles=tuple(hurdles))
    for option, nodes in filters_of(world, asked, route):
        keep(nodes, f"ruled out by {option}")
    keep(reduce(or_, (each.nodes for each in need.choices)), "ruled out by --constraint")
    if len(route.demand.required_nodes) == route.demand.max_nodes or (
        route.demand.required_nodes and not route.demand.tasks and not asked.min_nodes
    ):
        keep(world.hardware.mask(route.demand.required_nodes), "ruled out by --nodelist")

    least = part_of(route.demand, 1, evenly=False)
    ask = partial(_nodes_holding, scheduler, world, need)
    selector = world.hooks.implementers("select_nodes")[0]
    for what, demand in growing_demands(least):
        keep(
            (yield from ask(world.idle_ledger, demand, left)),
            f"too little installed: {what}",
            selector,
        )
    keep(world.ready, "down, drained or not responding")
    keep(~world.bookings.held, "held until a hook has cleared up")
    keep(~world.ledger.barred(need), "kept to another user")
    for what, demand in growing_demands(least):
        keep((yield from ask(world.ledger, demand, left)), f"too little free: {what}", selector)
    return replace(prospect, hurdles=tuple(hurdles), nodes_with_room=left.bit_count())


def _nodes_holding(
    scheduler: Scheduler, world: World, need: Need, ledger: Ledger, part: Demand, among: int
) -> Generator[None, None, int]:
    demand = replace(part, wanted_nodes=_NODES_AT_ONCE, max_nodes=_NODES_AT_ONCE)
    needs, found = (
        [replace(need, demand=demand, choices=[Choice(among)])],
        0,
    )
    for first in range(0, among.bit_length(), _NODES_AT_ONCE):
        (shares,) = ledger.place(needs, ((1 << _NODES_AT_ONCE) - 1) << first) or [()]
        found |= world.hardware.mask(share.node for share in shares)
        scheduler.effort += 20 + 10 * len(shares)
        if scheduler.is_spent:
            yield
    return found


def _with_forecast(
    scheduler: Scheduler, world: World, job: WaitingJob, prospect: Prospect
) -> Generator[None, None, Prospect]:
    ahead, count = list[WaitingJob](), 0
    for head in list(world.queue.heads.get(job.partition, ())):
        if head.rank >= job.rank:
            break
        if scheduler.could_run(head):
            jobs = kind_of(head).jobs
            count += (before := jobs.bisect_left(job))
            ahead = heapq.nsmallest(
                MOST_JOBS_NAMED, [*ahead, *jobs[: min(before, MOST_JOBS_NAMED)]]
            )
        scheduler.effort += 10
        if scheduler.is_spent:
            yield
    prospect = replace(prospect, jobs_ahead=count, first_ahead=tuple(each.id for each in ahead))
    if not (forecast := (yield from world.hooks.estimate_start(job, scheduler))):
        return prospect
    planned = list(itertools.chain.from_iterable(forecast.placement.components))
    ends = {
        held.job_id: held.until
        for each in planned
        for held in scheduler.holdings_on(each.node)
        if held.until <= forecast.start
    }
    return replace(
        prospect,
        start_at=_if_known(world, forecast.start),
        node_list=hostlist.compress(each.share.node for each in forecast.placement.components[0]),
        jobs_in_the_way=len(ends),
        last_in_the_way=tuple(heapq.nlargest(MOST_JOBS_NAMED, ends, key=ends.__getitem__)),
    )


def _smaller_requests(
    scheduler: Scheduler, world: World, job: Job, route: Route
) -> Generator[None, None, tuple[str, ...]]:
    """For each size, the largest value of it that would start now, if one would."""
    if not (partition := world.state.partitions.get(route.partition)):
        return ()

    def starts_now(asked: Resources, minutes: int) -> Generator[None, None, bool]:
        try:
            smaller = replace(plain_route(world, asked, partition.config), time_limit_min=minutes)
        except Refusal:
            return False
        other = _imagined(world, [replace(job, spec=replace(job.spec, resources=asked))], smaller)
        if not scheduler.could_run(other):
            return False
        return bool((yield from world.hooks.estimate_start(other, scheduler, world.now)))

    asked, limit = job.spec.resources, route.time_limit_min

    def starts_with(shrink: Shrink, size: int) -> Generator[None, None, bool]:
        return starts_now(shrink(size)[1], limit)

    minutes = yield from _largest_below(limit, partial(starts_now, asked))
    options = [f"--time={minutes}"] * bool(minutes)
    for size, shrink in _sizes(world, asked, route.demand):
        if found := (yield from _largest_below(size, partial(starts_with, shrink))):
            options.append(shrink(found)[0])
    return tuple(options)


def _largest_below(
    size: int, attempt: Callable[[int], Generator[None, None, bool]]
) -> Generator[None, None, int]:
    """Zero if even 1 fails."""
    least, most = 0, size - 1
    while least < most:
        middle = (least + most + 1) // 2 if least else 1
        least, most = (middle, most) if (yield from attempt(middle)) else (least, middle - 1)
    return least


def _sizes(world: World, asked: Resources, demand: Demand) -> Iterator[tuple[int, Shrink]]:
    def setting(option: str, *fields: str, shown: Callable[[int], str] = str) -> Shrink:
        return lambda n: (f"{option}={shown(n)}", replace(asked, **dict.fromkeys(fields, n)))

    yield asked.min_nodes or 0, setting("--nodes", "min_nodes", "max_nodes")
    yield asked.tasks or 0, setting("--ntasks", "tasks")
    yield asked.tasks_per_node or 0, setting("--ntasks-per-node", "tasks_per_node")
    yield asked.cpus_per_task or 0, setting("--cpus-per-task", "cpus_per_task")
    if asked.memory_per_cpu_mib:
        yield (
            asked.memory_per_cpu_mib,
            setting("--mem-per-cpu", "memory_per_cpu_mib", shown=format_mib),
        )
    elif demand.whole_memory or demand.memory_per_node_mib:
        size = demand.memory_per_node_mib or max(node.memory_mib for node in world.hardware.nodes)
        yield size, setting("--mem", "memory_per_node_mib", shown=format_mib)
    for field, option, prefix in (
        ("tres_per_node", "--gres", "gres/"),
        ("tres_per_job", "--gpus", "gres/gpu:"),
    ):
        if match := _LAST_COUNT.fullmatch(getattr(asked, field)):
            yield int(match[2]), partial(_with_count, asked, field, option, prefix, match)


def _with_count(
    asked: Resources, field: str, option: str, prefix: str, match: re.Match[str], count: int
) -> tuple[str, Resources]:
    text = f"{match[1]}{count}{match[3]}"
    return f"{option}={text.replace(prefix, '')}", replace(asked, **{field: text})
