"""sdiag: what the controller has been doing."""

from collections.abc import Iterator, Mapping

from spur.cli.options import Option, Table, clusters_option, unsupported
from spur.cli.session import Failure, Session
from spur.cli.views import json
from spur.cli.views.facts import Viewer
from spur.conf.text import printable
from spur.host.calls import ShowStatistics
from spur.host.errors import Refusal
from spur.host.statistics import Statistics, Timing

OPTIONS = Table(
    "sdiag",
    "",
    [
        Option("-a --all", "report, as by default"),
        clusters_option(),
        Option("--json", "print JSON"),
        Option("-r --reset", "for operators: start counting afresh"),
        Option("-i --sort-by-id", "list requests by name, not by count"),
        *unsupported("--no-trunc -t,--sort-by-time -T,--sort-by-time2 --yaml[=]"),
    ],
)


async def main(session: Session) -> int:
    values, operands = OPTIONS.read(session)
    if OPTIONS.print_help(session, values):
        return 0
    if operands:
        raise Failure(f"Unrecognized option: {operands[0][:64]}")
    try:
        figures = await session.call(ShowStatistics("reset" in values), Statistics)
    except Refusal as refusal:
        raise session.fail("slurm_get_statistics: ", refusal) from None
    if "reset" in values:
        session.print("Reset scheduling statistics")
    elif "json" in values:
        json.print_statistics(session, figures)
    else:
        lines = _lines(figures, Viewer(session, figures.now), by_name="sort-by-id" in values)
        session.print("\n".join(lines))
    return 0


def _lines(figures: Statistics, viewer: Viewer, *, by_name: bool) -> Iterator[str]:
    yield f"sdiag output at {viewer.moment(figures.now)} ({int(figures.now)})"
    yield f"Data since      {viewer.moment(figures.since)} ({int(figures.since)})\n"
    yield from (f"{f'Jobs {kind}:':15} {count}" for kind, count in figures.jobs.items())
    yield f"\nJobs pending:   {figures.jobs_pending}\nJobs running:   {figures.jobs_running}"
    yield "\nMain schedule statistics (microseconds):"
    yield from _timing(figures.cycles, "cycle")
    yield f"\tLast queue length: {figures.queue_length}"
    yield "\nJournal statistics (microseconds):"
    yield from _timing(figures.commits, "commit")
    yield f"\nHook statistics (microseconds), with {figures.hooks_outstanding} outstanding:"
    for hook, each in sorted(figures.hooks.items()):
        yield (
            f"\t{hook:30} count:{each.calls.count:<6} failures:{each.failures:<6}"
            f" retries:{each.retries:<6} ave_time:{each.calls.mean_s * 1e6:<6.0f}"
            f" max_time:{each.calls.longest_s * 1e6:.0f}"
        )
    yield "\nRemote Procedure Call statistics by message type"
    yield from _counts(figures.requests_by_type, by_name)
    yield "\nRemote Procedure Call statistics by user"
    yield from _counts(figures.requests_by_user, by_name)


def _timing(timing: Timing, noun: str) -> Iterator[str]:
    yield f"\tLast {noun}:   {timing.last_s * 1e6:.0f}"
    yield f"\tMax {noun}:    {timing.longest_s * 1e6:.0f}"
    yield f"\tTotal {noun}s: {timing.count}"
    yield f"\tMean {noun}:   {timing.mean_s * 1e6:.0f}"


def _counts(counts: Mapping[str, int], by_name: bool) -> Iterator[str]:
    for name in sorted(counts, key=lambda name: name if by_name else -counts[name]):
        yield f"\t{printable(name):30} count:{counts[name]}"
