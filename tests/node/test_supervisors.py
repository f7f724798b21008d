import os
import pwd
import resource
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from spur.host.node_messages import Pause, SignalStep, Terminate
from tests.live.site import is_alive
from tests.node.conftest import Node

MIB = 1 << 20
ESCAPE = "(env -i setsid sh -c 'trap \"\" TERM; echo $$; exec /bin/sleep 600' &)"


def python(code):
    return f"{sys.executable} -Sc '{code}'"


def holding(mib):
    return (
        python(f'kept = b"x" * ({mib} << 20); print("up", flush=True); input()') + " < <(sleep 600)"
    )


def states(pids):
    return {psutil.Process(int(pid)).status() for pid in pids}


def test_pausing_reaches_every_process_and_can_be_repeated(node):
    key = node.launch(f"{ESCAPE}; echo $$; sleep 600")
    node.wait_until(lambda: len(node.output(key)) == 2)
    for is_paused, state in ((True, "stopped"), (False, "sleeping"), (True, "stopped")):
        node.order(Pause, key, is_paused)
        node.order(Pause, key, is_paused)
        node.measure(key)
        node.wait_until(lambda state=state: states(node.output(key)) == {state})


def test_a_paused_step_hears_its_sigterm_and_is_not_paused_again(node):
    key = node.launch("trap 'sleep 0.1; exit 7' TERM; echo $$; sleep 600 & wait", kill_wait_s=600)
    node.wait_until(lambda: node.output(key))
    node.order(Pause, key, True)
    node.wait_until(lambda: states(node.output(key)) == {"stopped"})
    node.order(Terminate, key, "")
    node.order(Pause, key, True)
    assert node.wait_for_end(key).status == 7 << 8


def test_live_figures_add_a_tasks_processes_up_even_after_a_restart(node):
    key = node.launch(f"{holding(40)} & ({holding(40)} &); wait")
    node.wait_until(lambda: node.output(key) == ["up", "up"])
    node.restart()
    used = node.measure(key)
    assert (used.tasks, used.peak_node) == (1, "n1")
    assert 80 * MIB < used.peak_memory_bytes < 130 * MIB
    node.order(Terminate, key, "")
    assert node.wait_for_end(key).used.peak_memory_bytes >= used.peak_memory_bytes
    assert node.measure(key) is None


def test_what_an_orphan_has_used_is_counted_and_the_next_step_starts_from_nothing(node):
    burn = 'import time\nkept = b"x" * (60 << 20)\nwhile time.process_time() < 0.1: pass'
    script = f"(({python(burn)}; head -c 3000000 /dev/zero > /dev/null) &) | cat"
    used = node.wait_for_end(node.launch(script)).used
    assert used.user_cpu_s + used.system_cpu_s >= 0.1
    assert 60 * MIB < used.peak_memory_bytes < 90 * MIB
    assert min(used.read_bytes, used.written_bytes) >= 3_000_000

    used = node.wait_for_end(node.launch("")).used
    assert used.user_cpu_s + used.system_cpu_s < 0.1
    assert used.peak_memory_bytes < 8 * MIB  # So not the supervisor's own.
    assert used.written_bytes == 0


def test_limits_reach_the_task_alone_capped_and_without_their_variables(node):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    script = "ulimit -Sn; ulimit -St; grep 'cpu time' /proc/$PPID/limits; env | grep RLIMIT"
    own = Path("/proc/self/limits").read_text().splitlines()[1].split()
    assert node.run(script, "SLURM_RLIMIT_NOFILE=-1 SLURM_RLIMIT_CPU=77") == [str(hard), "77", *own]
    assert node.run("ulimit -Sn", "SLURM_RLIMIT_NOFILE=50") == ["50"]
    assert node.run("ulimit -Sn") == ["1000"]
    ended = node.wait_for_end(node.launch("", "SLURM_RLIMIT_AS=lots"))
    assert ended.problem == "SLURM_RLIMIT_AS is neither a number nor -1"


def test_a_reused_supervisor_passes_nothing_on(node):
    script = "echo $PPID $(($$ - SLURM_TASK_PID)) $(umask) ${SECRET:-none}; ls /proc/$$/fd"
    first = node.run(script, "SECRET=s", umask=0o077)
    supervisor = psutil.Process(int(first[0]))
    assert first[1:4] == ["0", "0077", "s"]
    assert node.run(script) == [first[0], "0", "0022", "none", "0", "1", "2", "255"]
    assert (supervisor.cwd(), supervisor.num_fds()) == ("/", 4)

    supervisor.kill()
    node.wait_until(lambda: not supervisor.is_running())
    assert node.run(script)[1:] == ["0", "0022", "none", "0", "1", "2", "255"]


def test_a_reused_supervisor_that_is_killed_takes_its_tasks_along(node):
    (supervisor,) = node.run("echo $PPID")
    key = node.launch(f"{ESCAPE}; sleep 600")
    (escaped,) = node.wait_until(lambda: node.output(key))
    os.kill(int(supervisor), signal.SIGKILL)
    assert node.wait_for_end(key).is_lost
    node.wait_until(lambda: not is_alive(int(escaped)))


def test_idle_supervisors_go_with_their_daemon(node):
    (supervisor,) = node.run("echo $PPID")
    node.restart()
    node.wait_until(lambda: not is_alive(int(supervisor)))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_supervisor_serves_one_user_only():
    with tempfile.TemporaryDirectory() as folder, closing(Node(Path(folder))) as node:
        os.chmod(folder, 0o777)
        nobody = pwd.getpwnam("nobody")
        first, roots, second = (node.run("echo $PPID", user=u) for u in (nobody, None, nobody))
        assert first == second != roots


@pytest.mark.parametrize("order", [(Terminate, ""), (SignalStep, signal.SIGKILL)])
def test_a_command_that_ends_its_own_job_finishes_first(node, order):
    (node.folder / "scontrol").write_text("#!/bin/sh\necho up\nread _ < gate\necho done")
    (node.folder / "scontrol").chmod(0o755)
    os.mkfifo(node.folder / "gate")
    key = node.launch("./scontrol; sleep 600")
    node.wait_until(lambda: node.output(key))
    node.order(order[0], key, order[1])
    for _ in range(3):
        assert node.measure(key)
    (node.folder / "gate").write_text("\n")
    assert os.WIFSIGNALED(node.wait_for_end(key).status)
    assert node.output(key)[:2] == ["up", "done"]


def test_a_command_that_never_finishes_cannot_keep_its_job_alive(node):
    key = node.launch("echo up; exec -a scancel sleep 600")
    node.wait_until(lambda: node.output(key))
    node.wait_until(lambda: any("scancel" in p.cmdline() for p in psutil.Process().children(True)))
    node.order(Terminate, key, "")
    assert node.wait_for_end(key).status == signal.SIGTERM


WITHOUT_ROOT = f"""
from pathlib import Path
from spur.host.node_messages import Terminate
from tests.node.conftest import Node
node = Node(Path.cwd())
for ending in ("sleep 600", "until [ -s $SLURM_ID.out ]; do :; done"):
    key = node.launch({ESCAPE!r} + "; " + ending, "SLURM_ID=2", kill_wait_s=0)
    (pid,) = node.wait_until(lambda: node.output(key))
    if key[0] == 1:
        node.order(Terminate, key, "")
    node.wait_for_end(key)
    print(Path("/proc", pid).exists())
"""


def test_without_root_or_cgroups_a_double_forked_process_is_ended():
    stranger = {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    environment = {"PYTHONPATH": str(Path(__file__).parents[2])}
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)

        def run(code):
            command = ["/usr/bin/env", sys.executable, "-c", code]
            options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
            return subprocess.run(command, **options, **stranger)

        if run("import tests.node.conftest").returncode:
            pytest.skip("another user cannot read this checkout or its Python")
        done = run(WITHOUT_ROOT)
    assert done.stdout.split() == ["False", "False"], done.stderr


@pytest.mark.parametrize("stream", ["stdin", "stderr"])
def test_a_fifo_with_nobody_at_its_other_end_is_refused_by_name(node, stream):
    os.mkfifo(node.folder / "fifo")
    ended = node.wait_for_end(node.launch("cat", **{stream: "fifo"}))
    assert ended.status == 1 << 8
    assert "/fifo: it is a FIFO" in ended.problem
