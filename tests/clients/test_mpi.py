"""Real MPI over two nodes. These variables name the installs' prefixes:

SPUR_TEST_MPICH, SPUR_TEST_OPEN_MPI, and SPUR_TEST_PMI2 for libpmi2.
"""

import os
from contextlib import closing
from pathlib import Path

import pytest

from tests.live.site import Site, wait_until

HERE = Path(__file__).parent
BATCH_JOB = "sbatch -Q -W -N2 --ntasks-per-node=2 -o job.out -e job.err"
IN_BLOCKS = ["0/4 n1 6", "1/4 n1 6", "2/4 n2 6", "3/4 n2 6"]
MPICH_ON_LOOPBACK = {
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "UCX_NET_DEVICES": "lo",
    "HYDRA_IFACE": "lo",
}


def prefix_in(variable):
    return Path(os.environ.get(variable) or pytest.skip(f"{variable} is not set")).absolute()


def build_all_reduce(site, prefix):
    compiler = f"MPICH_CC=cc OMPI_CC=cc {prefix}/bin/mpicc"
    site.sh(f"{compiler} -o all_reduce {HERE}/all_reduce.c -Wl,-rpath,{prefix}/lib")


def lines(text):
    return sorted(text.splitlines())


@pytest.fixture(scope="module")
def mpich(tmp_path_factory):
    """A cluster with the program built."""
    prefix = prefix_in("SPUR_TEST_MPICH")
    with closing(Site(tmp_path_factory.mktemp("mpich"))) as site:
        build_all_reduce(site, prefix)
        site.environment |= MPICH_ON_LOOPBACK | {"MPIRUN": f"{prefix}/bin/mpirun"}
        yield site.start()


def test_mpich_under_srun(mpich):
    assert lines(mpich.sh("srun -N2 --ntasks-per-node=2 --mpi=pmi2 ./all_reduce")) == IN_BLOCKS


def test_mpich_under_srun_with_ranks_dealt_round(mpich):
    found = mpich.sh("srun -N2 -n3 -m cyclic --mpi=pmi2 ./all_reduce")
    assert lines(found) == ["0/3 n1 3", "1/3 n2 3", "2/3 n1 3"]


def test_mpich_across_components(mpich):
    found = mpich.sh("srun --mpi=pmi2 -n2 -w n1 : -n1 -w n2 : -n1 -w n2 ./all_reduce")
    assert lines(found) == IN_BLOCKS


def test_mpi_abort_ends_the_ranks_on_every_node(mpich):
    done = mpich.run("srun -N2 -n4 --mpi=pmi2 ./all_reduce abort")
    assert done.returncode
    assert "srun: error: n2: task 3 aborted MPI with code 3" in done.stderr
    wait_until(lambda: not mpich.processes("./all_reduce"))


def test_mpich_under_its_mpirun(mpich):
    mpich.sh(f"{BATCH_JOB} --wrap '$MPIRUN ./all_reduce'")
    assert lines(mpich.read("job.out")) == IN_BLOCKS


def test_open_mpi_under_its_mpirun(tmp_path):
    """Its daemons refuse loopback, so the cluster gets a network of its own that leads nowhere."""
    prefix = prefix_in("SPUR_TEST_OPEN_MPI")
    with closing(Site(tmp_path, "SlurmUser=root SlurmdUser=root")) as site:
        build_all_reduce(site, prefix)
        site.write(
            "cluster.sh",
            f"""
            ip link add near type veth peer name far
            ip address add 10.99.0.1/24 dev near
            for name in lo near far; do ip link set $name up; done
            spurctld; spurd -N n1; spurd -N n2
            {BATCH_JOB} --wrap '{prefix}/bin/mpirun --allow-run-as-root --bind-to none ./all_reduce'
            """,
        )
        done = site.run("PATH=$PATH:/usr/sbin unshare --map-root-user --net sh -e cluster.sh")
        assert (done.returncode, lines(site.read("job.out"))) == (0, IN_BLOCKS), site.read(
            "job.err"
        )


def test_the_pmi2_library_under_srun(tmp_path):
    prefix = prefix_in("SPUR_TEST_PMI2")
    with closing(Site(tmp_path)) as site:
        paths = f"-I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib"
        site.sh(f"cc -o ring {HERE}/pmi2_ring.c {paths} -lpmi2")
        found = site.start().sh("srun -N2 --ntasks-per-node=2 --mpi=pmi2 ./ring")
    assert lines(found) == [
        f"{rank} from={(rank + 1) % 4}; key{rank & 2} (vector,(0,2,2))" for rank in range(4)
    ]
