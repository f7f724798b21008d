import os
import subprocess

import pytest

from spur.process.spawn import try_spawn


def test_a_program_runs_once_and_knows_its_pid_while_others_take_pids(tmp_path):
    argv, pids = [b"sh", b"-c", b"echo $$ $OWN_PID"], []
    with (
        subprocess.Popen(["sh", "-c", "while :; do (:); done"]) as rival,
        open(tmp_path / "out", "a+") as out,
    ):
        try:
            while len(pids) < 100:
                if pid := try_spawn(argv, {b"PATH": b"/bin"}, b"OWN_PID", [out.fileno()] * 3):
                    pids.append(os.waitpid(pid, 0)[0])
        finally:
            rival.kill()
    assert (tmp_path / "out").read_text().splitlines() == [f"{pid} {pid}" for pid in pids]


@pytest.mark.parametrize("text", ["#!/no/such/interpreter", "neither script nor binary"])
def test_what_cannot_be_executed_is_left_to_the_caller(tmp_path, text):
    (program := tmp_path / "program").write_text(text)
    program.chmod(0o755)
    assert try_spawn([bytes(program)], {}, b"OWN_PID", []) is None
