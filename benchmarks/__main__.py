"""Spur's benchmarks. docs/performance.md gives the method and the figures."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import commands, core, dry_run, hooks, scheduling, selector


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


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Time Spur's commands, hooks, scheduling, selector and core."
    )
    parser.add_argument(
        "--commands",
        type=Path,
        metavar="DIR",
        help="time only the commands in DIR, on an idle one-host cluster that is already running",
    )
    parser.add_argument("--hooks", action="store_true", help="time only the hooks")
    parser.add_argument("--scheduling", action="store_true", help="time only the scheduling")
    options = parser.parse_args()
    if options.commands:
        suites = [running_cluster(options.commands)]
    elif options.scheduling:
        suites = [selector.run(), core.run(), scheduling.run()]
    elif options.hooks:
        suites = [own_cluster(hooks.run), own_cluster(dry_run.run)]
    else:
        live = own_cluster(commands.idle_cpu, commands.latency, hooks.run)
        suites = [live, own_cluster(dry_run.run), selector.run(), core.run(), scheduling.run()]
    for suite in suites:
        for name, figure in suite:
            print(f"{name:62} {figure}", flush=True)


if __name__ == "__main__":
    main()
