"""How long an administrator waits for a dry run."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.commands import Site
from benchmarks.hooks import submit_many
from spur.host.specs import JobSpec

RUNS, REPLAYED = 5, 10_000

_EXAMPLES = Path(__file__).parents[1] / "examples"


def run(site: Site) -> Iterator[tuple[str, str]]:
    for verb in ("run", "check"):
        for name in ("switch.lua", "switch.py", "job_submit.lua"):
            took = _seconds(site, verb, str(_EXAMPLES / name))
            yield f"spur hook {verb} examples/{name}", f"{took:.2f} s"

    config, script = site.folder / "slurm.conf", site.folder / "job_submit.lua"
    script.write_text((_EXAMPLES / script.name).read_text())
    config.write_text(config.read_text() + "\nJobSubmitPlugins=lua\n")
    site.run("scontrol", "reconfigure")
    submit_many(site, JobSpec("held", "/tmp", hold=True), REPLAYED)
    for name in ("job_submit.lua", "job_submit.py"):
        took = _seconds(site, "replay", str(_EXAMPLES / name), "--last", str(REPLAYED))
        yield f"spur hook replay examples/{name}", f"{REPLAYED / took:,.0f} submissions a second"


def _seconds(site: Site, *arguments: str) -> float:
    return median(site.seconds("spur", "hook", *arguments) for _ in range(RUNS))
