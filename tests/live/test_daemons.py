import contextlib
import os
import pwd
import socket
import ssl
import sys
from pathlib import Path

import pytest

from spur.cli import discovery
from spur.rpc.identity import create_key
from tests.live.site import is_alive, wait_until

ROOT = Path(__file__).parents[2]


def test_daemons_go_to_the_background_and_shutdown_leaves_nothing(new_site):
    site = new_site()
    site.sh("slurmctld && slurmd -N n1 && slurmd -N n2")
    site.wait_for_nodes()
    assert [each.pid for each in site.processes("slurmd -N n2")] == [site.wait_for_pid("n2.pid")]
    assert "another controller is running" in site.run("slurmctld").stderr

    site.sh("scontrol shutdown")
    wait_until(lambda: not site.processes())
    down = site.run("scontrol ping")
    assert (down.returncode, down.stdout) == (1, "Slurmctld(primary) at localhost is DOWN\n")


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ("KillWait=soon", "slurm.conf:19: KillWait=soon is not valid"),
        ("UsePAM=1", "UsePAM is not honoured"),
    ],
)
def test_a_wrong_or_unsafe_configuration_stops_the_daemons(new_site, extra, named):
    site = new_site(extra)
    for command in ("spurctld", "spurd -N n1"):
        done = site.run(command)
        assert (done.returncode, "Traceback" in done.stderr) == (1, False)
        assert named in done.stderr


def test_a_log_that_cannot_be_made_anew_does_not_stop_the_controller(new_site):
    site = new_site(nodes=1).start()
    site.sh("mv controller.log old.log; mkdir controller.log")
    site.sh("scontrol update NodeName=n1 State=DRAIN Reason=first; rmdir controller.log")
    site.sh("scontrol update NodeName=n1 State=DOWN Reason=second")
    assert ("first" in site.read("old.log"), "second" in site.read("controller.log")) == (
        True,
        True,
    )


def test_a_key_that_others_can_read_is_refused(new_site):
    site = new_site()
    (site.folder / "slurm.key").chmod(0o644)
    assert "open to all users" in site.run("spurctld").stderr


def test_only_holders_of_the_key_reach_the_controller(new_site):
    site = new_site(nodes=1).start("controller")
    site.sh("squeue")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    keyless = context.wrap_socket(socket.create_connection(("127.0.0.1", site.port)))
    with keyless, contextlib.suppress(OSError):
        assert keyless.recv(100) == b""  # A member would be sent HTTP/2 settings.

    (site.folder / "slurm.key").unlink()
    create_key(site.folder / "slurm.key")
    site.start("n1")
    wait_until(lambda: "the controller has a different slurm.key" in site.read("n1.log"))
    assert site.sh("sinfo -ho %t") == "unk*"


def test_help_and_host_lists_need_no_daemon(new_site):
    site = new_site("MessageTimeout=1")
    assert site.sh("scontrol show hostnames 'gpu[08-10]'").split() == ["gpu08", "gpu09", "gpu10"]
    assert site.sh("sbatch --version") == "slurm 26.11.0-spur"
    assert "no spurctld, spurd or sackd runs on this host" in site.run("squeue").stderr
    assert "there is no /no/such.conf" in site.run("SLURM_CONF=/no/such.conf sinfo").stderr


def test_up_and_down_with_no_variable_set(new_site):
    site = new_site()
    plain = "env -u SLURM_CONF"
    try:
        site.sh(f"{plain} spur up --nodes 2 --gpus 1")
        assert site.sh(f"{plain} srun -N2 --gres=gpu:1 printenv CUDA_VISIBLE_DEVICES") == "0\n0"
        site.sh(f"{plain} sbatch -N2 --exclusive --wrap 'echo $$ > pid; sleep 600'")
        site.sh(f"{plain} sbatch -o later --wrap 'echo ran'")
        pid = site.wait_for_pid("pid")
        site.sh(f"{plain} spur down")
        assert (is_alive(pid), site.read("later")) == (False, "")

        site.sh(f"{plain} spur up")
        wait_until(lambda: site.read("later") == "ran\n")

        site.sh(f"{plain} sbatch --wrap 'echo $$ > orphan; sleep 600'")
        pid = site.wait_for_pid("orphan")
        site.sh(f"kill -9 $(cat .local/state/spur/current/run/spurctld.pid); {plain} spur down")
        assert not is_alive(pid)
    finally:
        site.sh(f"{plain} spur down")


def test_the_demo_passes_its_own_checks(new_site):
    assert "All checks passed" in new_site().sh(f"{sys.executable} {ROOT}/examples/demo.py")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can listen as someone else")
def test_commands_pass_over_a_stranger_on_the_fronts_name(new_site):
    open_site = new_site(nodes=1)
    with socket.socket(socket.AF_UNIX) as squatter:
        squatter.bind(discovery.socket_name(bytes(open_site.folder / "slurm.conf")))
        os.seteuid(pwd.getpwnam("nobody").pw_uid)
        squatter.listen(1000)
        os.seteuid(0)
        assert open_site.start().sh("sinfo -ho %t") == "idle"
        with squatter.accept()[0] as connection:
            assert connection.recv(1) == b""
