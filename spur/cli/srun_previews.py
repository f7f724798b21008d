"""What srun can tell without running anything."""

import os

from spur.cli.session import Failure, Session
from spur.cli.srun_components import Component
from spur.cli.views.facts import Viewer
from spur.host import calls
from spur.host.calls import JobRef
from spur.host.errors import ErrorCode, Refusal
from spur.host.records import Phase
from spur.host.srun_program import SrunProgram

_MAX_LISTED_TASKS = 4096


def list_programs(session: Session, step: list[Component]) -> int:
    first = 0
    for values, argv, lines in step:
        program = SrunProgram(tuple(map(os.fsencode, argv)), "", 0, b"", "", lines=lines)
        ranks = range(first, first := first + values.get("ntasks", 1))
        if first > _MAX_LISTED_TASKS // max(1, len(lines) // 64):
            raise Failure("--debugger-test has too many tasks and lines to list")
        for rank in ranks:
            name = (program.argv_of(rank) or [b""])[0].decode(errors="replace")
            session.complain(f"srun: task:{rank}, executable:{name[:256]}")
    return 0


async def print_expected_start(session: Session, ref: JobRef) -> int:
    try:
        answer = await session.call(calls.Explain(ref), calls.Explanation)
    except Refusal as refusal:
        raise session.fail("allocation failure: ", refusal) from None
    if (job := answer.job).phase is not Phase.PENDING:
        raise Failure(f"allocation failure: {ErrorCode.NOT_PENDING.text}", verbatim=True)
    known = [each for each in answer.prospects if each.start_at]
    if best := min(known, key=lambda each: each.start_at or 0, default=None):
        when = Viewer(session, 0).moment(best.start_at)
        outlook = f"{when} on nodes {best.node_list} in partition {best.partition}"
    elif job.spec.begin_at > answer.now:
        outlook = f"{Viewer(session, 0).moment(job.spec.begin_at)} or later"
    else:
        outlook = f"an unknown time ({job.reason})"
    session.complain(f"srun: Job {job.id} to start at {outlook}")
    return 0
