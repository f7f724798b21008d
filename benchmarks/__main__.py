"""Spur's benchmarks. docs/performance.md gives the method and the figures."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from benchmarks import (
    commands,
    core,
    dry_run,
    history,
    hooks,
    launching,
    rest,
    scheduling,
    selector,
    streams,
)


def own_cluster(
    *suites: Callable[[commands.Site], Iterator[tuple[str, str]]],
) -> Iterator[tuple[str, str]]:
    programs = Path(sys.executable).parent
    with tempfile.TemporaryDirectory(prefix="spur-benchmark-") as folder:
        environment = {"PATH": f"{programs}:{os.defpath}", "HOME": folder}
        site = commands.Site(programs, Path(folder), environment)
        yield "spur up", f"{site.seconds('spur', 'up', '--dir', folder):.2f} s"
        try:
            environment["SLURM_CONF"] = f"{folder}/slurm.conf"
            for suite in suites:
                yield from suite(site)
        finally:
            subprocess.run([programs / "spur", "down"], env=environment, capture_output=True)


def running_cluster(programs: Path) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory(prefix="spur-benchmark-") as folder:
        yield from commands.latency(commands.Site(programs, Path(folder), dict(os.environ)))


SUITES: dict[str, Callable[[], Iterator[tuple[str, str]]]] = {
    "commands": lambda: own_cluster(commands.idle_cpu, commands.latency, streams.run),
    "launching": lambda: own_cluster(launching.run),
    "history": lambda: own_cluster(history.run),
    "rest": lambda: own_cluster(rest.run),
    "hooks": lambda: chain(own_cluster(hooks.run), own_cluster(dry_run.run)),
    "scheduling": lambda: chain(selector.run(), core.run(), scheduling.run()),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time Spur.")
    parser.add_argument(
        "--commands",
        type=Path,
        metavar="DIR",
        help="time only the commands in DIR, on an idle one-host cluster that is already running",
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of: {', '.join(SUITES)}")
    options = parser.parse_args()
    if unknown := set(options.suites) - SUITES.keys():
        parser.error(f"there is no suite {min(unknown)}")
    chosen = [SUITES[name]() for name in options.suites or SUITES]
    suites = [running_cluster(options.commands)] if options.commands else chosen
    for suite in suites:
        for name, figure in suite:
            print(f"{name:62} {figure}", flush=True)


if __name__ == "__main__":
    main()
