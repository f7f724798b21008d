"""The event stream, through `spur events` and through gRPC."""

import json
import sys
from pathlib import Path

WATCH = f"{sys.executable} {Path(__file__).parents[2]}/examples/watch_events.py slurm.conf"
LIFE = ["PENDING", "CONFIGURING", "RUNNING", "COMPLETING"]


def test_the_command_misses_nothing_while_daemons_are_killed(new_site):
    site = new_site(nodes=1).start()
    follower = site.daemons["follower"] = site.popen("exec spur events --json")
    start = json.loads(follower.stdout.readline())
    site.sh("sbatch -J $'a\\nb' --wrap 'until [ -e go ]; do sleep 0.02; done; exit 3'")
    site.wait_for(1, "RUNNING")
    site.kill("controller", "n1")
    site.write("go", "")
    site.start().wait_for(1, "FAILED")
    site.sh("scontrol update nodename=n1 state=drain reason=fan")

    events = [json.loads(follower.stdout.readline()) for _ in range(6)]
    assert [event["state"] for event in events] == [*LIFE, "FAILED", "DRAIN"]
    assert (events[4]["name"], events[4]["exit_code"], events[5]["reason"]) == ("a\nb", 3, "fan")

    again = site.sh(f"spur events --no-follow --json --since {start['cursor']}")
    assert list(map(json.loads, again.split("\n"))) == events
    (line,) = site.sh(f"spur events --no-follow --job 1 --since {events[3]['cursor']}").split("\n")
    assert "job 1 FAILED" in line
    assert "exit=3:0 name='a\\nb'" in line

    site.kill("controller")
    site.daemons["controller"] = site.popen("exec spurctld -D -c 2> /dev/null")
    assert follower.wait() == 2
    assert "lost in a restart" in follower.stderr.read()


def test_the_typed_call(site):
    cursor = site.sh("spur events --no-follow").split()[0]
    job = site.submit("-H --wrap 'exit 4'")
    with site.popen(f"exec {WATCH} {cursor} {job}") as watcher:
        try:
            events = [json.loads(watcher.stdout.readline())]
            site.sh(f"sbatch -H --wrap true; scontrol release {job}")
            events += [json.loads(watcher.stdout.readline()) for _ in range(5)]
        finally:
            watcher.kill()
    assert {event["job"]["jobId"] for event in events} == {str(job)}
    assert [event["job"]["state"] for event in events] == ["PENDING", *LIFE, "FAILED"]
    assert (events[0]["job"]["reason"], events[-1]["job"]["exitCode"]) == ("JobHeldUser", 4)
    assert site.run(f"{WATCH} 0123456789ab-1").stderr.startswith("OUT_OF_RANGE: cursor")
