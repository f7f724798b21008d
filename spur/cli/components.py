"""Command lines in which a lone `:` starts the next component of a heterogeneous job."""

from collections.abc import Collection, Iterable

from spur.cli.job_options import overlay
from spur.cli.options import MAX_OPTIONS, Table, Values
from spur.cli.session import Failure
from spur.host.limits import MAX_COMPONENTS

INHERITED = """
    account begin chdir comment deadline dependency hold job-name kill-on-invalid-dep mem
    mem-per-cpu nice no-requeue priority qos requeue signal time wckey
""".split()  # noqa: SIM905
"""What a component takes over from the one before it."""


def read_command_line(table: Table, words: list[str]) -> tuple[list[Values], list[str]]:
    """The options of each component, and the operands that follow the last."""
    values, operands = table.parse(words)
    components = [values]
    while operands[:1] == [":"]:
        values, operands = table.parse(operands[1:])
        components.append(values)
        check_extent(len(components), len(words) - len(operands))
    return components, operands


def check_extent(components: int, words: int) -> None:
    if components > MAX_COMPONENTS or words > MAX_OPTIONS:
        raise Failure(
            f"a job may have {MAX_COMPONENTS} components and {MAX_OPTIONS:,} option words"
        )


def inheriting(components: Iterable[Values], names: Collection[str] = INHERITED) -> list[Values]:
    merged = [Values()]
    for own in components:
        merged.append(overlay({k: v for k, v in merged[-1].items() if k in names}, own))
    return merged[1:]


def sharing(components: list[Values], names: Collection[str]) -> list[Values]:
    """Options that are about the whole command hold for all, wherever they are given."""
    shared: Values = {}
    for values in components:
        for name in values.keys() & names:
            if shared.setdefault(name, values[name]) != values[name]:
                raise Failure(f"--{name} cannot differ between components")
    return [values | shared for values in components]
