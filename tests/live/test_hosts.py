"""A site as it really is: hosts that share files, and reach each other only over a network."""

import os
import shutil
import subprocess

import pytest

from tests.live.site import wait_until

ADDRESSES = {"head": "10.77.0.1", "n1": "10.77.0.2", "n2": "10.77.0.3", "login": "10.77.0.4"}


@pytest.fixture
def hosts(new_site):
    """Each has its own network, name and /etc/hosts. A bridge on the first joins them."""
    probe = "unshare --net --uts --mount ip link add v0 type veth peer name v1"
    if os.geteuid() or not shutil.which("ip") or subprocess.run(probe, shell=True).returncode:
        pytest.skip("this needs root, iproute2 and network namespaces")
    site, enter = new_site(), {}
    site.write("slurm.conf", site.read("slurm.conf").replace("=localhost", "=head"))
    site.write("hosts", "".join(f"{address} {name}\n" for name, address in ADDRESSES.items()))
    for name, address in ADDRESSES.items():
        boot = (
            f"hostname {name} && mount --bind hosts /etc/hosts && touch {name}.up && exec sleep 600"
        )
        site.daemons[f"host {name}"] = host = site.popen(
            f"exec unshare --net --uts --mount sh -c '{boot}'", output=subprocess.DEVNULL
        )
        wait_until((site.folder / f"{name}.up").exists)
        enter[name] = f"nsenter -t {host.pid} --net --uts --mount --wd={site.folder}"
        if name == "head":
            site.sh(f"{enter[name]} ip link add eth0 type bridge")
        else:
            cable = f"ip link add to-{name} master eth0 up type veth peer eth0 netns {host.pid}"
            site.sh(f"{enter['head']} {cable}")
        up = f"ip addr add {address}/24 dev eth0 && ip link set eth0 up && ip link set lo up"
        site.sh(f"{enter[name]} sh -c '{up}'")
    return site, enter


def test_a_site_of_four_hosts(hosts):
    site, enter = hosts
    daemons = {"head": "spurctld", "n1": "spurd", "n2": "spurd", "login": "sackd"}
    for name, daemon in daemons.items():
        site.daemons[name] = site.popen(f"exec {enter[name]} {daemon} -D", subprocess.DEVNULL)
    login = enter["login"]
    wait_until(lambda: site.run(f"{login} sinfo -ho %D/%t").stdout == "2/idle\n")

    echoed = site.sh(f"echo hi | {login} srun -N2 sh -c 'echo $(hostname) $(cat)' | sort")
    assert echoed == "n1 hi\nn2 hi"
    assert site.sh(f"{login} salloc -Q -N2 sh -c 'hostname; srun -r1 -N1 hostname'") == "login\nn2"

    site.program("task", "touch $(hostname).on; until test -e go; do sleep 0.1; done; hostname")
    job = site.sh(f"{login} sbatch --parsable -N2 -o job.out --wrap 'srun ./task'")
    wait_until((site.folder / "n2.on").exists)
    site.sh(f"{enter['head']} ip link set to-login down")
    assert "DOWN" in site.run(f"{login} timeout 1 scontrol ping || echo DOWN").stdout
    site.sh(f"touch go; {enter['head']} ip link set to-login up")
    wait_until(lambda: site.run(f"{login} sacct -nXPj {job} -o State").stdout == "COMPLETED\n")
    assert sorted(site.read("job.out").split()) == ["n1", "n2"]
