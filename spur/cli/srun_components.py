"""What one srun is to run: a command on each of one or more components."""

from typing import NamedTuple

from spur.cli import components, multi_prog
from spur.cli.options import Values
from spur.cli.placement_options import with_listed_hosts
from spur.cli.session import Failure, Session
from spur.cli.srun_options import OPTIONS
from spur.host.srun_program import ProgramLine

_INHERITED = (
    *(name for name in components.INHERITED if name != "mem-per-cpu"),
    *"distribution error exclude export label output propagate".split(),  # noqa: SIM905
    *("task-epilog", "task-prolog", "unbuffered"),
)
_OF_WHOLE_STEP = """
    debugger-test disable-status epilog ignore-signals immediate input jobid kill-on-bad-exit mpi
    open-mode prolog pty quiet quit-on-interrupt test-only verbose wait
""".split()  # noqa: SIM905


class Component(NamedTuple):
    values: Values
    """`het-group` is one number here, and absent from a step that names none."""
    argv: list[str]
    lines: tuple[ProgramLine, ...] = ()


def read_components(words: list[str]) -> list[Component]:
    """One with no command runs the next one's. `--het-group` with a list stands for several."""
    options, commands, option_words = [], [], 0
    while True:
        values, operands = OPTIONS.parse(words)
        end = operands.index(":") if ":" in operands else len(operands)
        options.append(values)
        commands.append(operands[:end])
        option_words += len(words) - len(operands)
        components.check_extent(len(options), option_words if len(options) > 1 else 0)
        if end == len(operands):
            break
        words = operands[end + 1 :]
    for index in reversed(range(len(commands) - 1)):
        commands[index] = commands[index] or commands[index + 1]
    options = components.sharing(components.inheriting(options, _INHERITED), _OF_WHOLE_STEP)
    return list(map(Component, options, commands))


def on_groups(given: list[Component]) -> list[Component]:
    """Within a job. Unless it says otherwise, each runs on the component in its own place."""
    if len(given) == 1 and "het-group" not in given[0].values:
        return given
    placed: dict[int, Component] = {}
    for index, component in enumerate(given):
        for group in component.values.get("het-group", (index,)):
            if group in placed:
                raise Failure(f"het-group {group} is named twice, and a step can have it only once")
            placed[group] = component._replace(values=component.values | {"het-group": group})
    return list(placed.values())


async def with_hosts(session: Session, component: Component) -> Component:
    return component._replace(values=await with_listed_hosts(session, component.values))


async def with_programs(session: Session, component: Component, *, is_alone: bool) -> Component:
    """A `--multi-prog` file has the ranks of the whole step, so only a lone one's are known."""
    values, argv, _ = component
    if "multi-prog" not in values:
        return component
    lines = await multi_prog.read_programs(
        session, argv[0], values.get("ntasks"), is_whole=is_alone
    )
    if is_alone and "ntasks-per-node" not in values and (count := multi_prog.rank_count(lines)):
        values = {"ntasks": count} | values
    return Component(values, argv, lines)
