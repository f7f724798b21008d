"""PMI's wire protocols, spoken by a small client of the tests' own."""

import textwrap

import pytest

from spur.plugins.mpi_pmi2.keys import process_mapping

CLIENT = r"""
import os, sys, time
rank, size, descriptor = (int(os.environ["PMI_" + name]) for name in ("RANK", "SIZE", "FD"))
answers = open(descriptor, "rb")

def send(text):
    os.write(descriptor, text.encode())

def ask(line):
    send(line + "\n")
    return answers.readline().decode().rstrip("\n")

def ask2(text):
    send(f"{len(text):<6}{text}")
    return answers.read(int(answers.read(6))).decode()

def start(version=1):
    return ask(f"cmd=init pmi_version={version} pmi_subversion=0")
"""


@pytest.fixture
def run(site):
    def run(options, body):
        site.write("client.py", CLIENT + textwrap.dedent(body))
        return site.run(f"srun --mpi=pmi2 {options} python -S client.py")

    return run


def test_pmi_1_shares_keys_between_nodes_at_each_barrier(run):
    done = run(
        "-N2 -n3 -m cyclic -l",
        """
        start()
        for turn in range(2):
            ask(f"cmd=put kvsname=x key={turn}-{rank} value=a=b c{rank}")
            assert ask("cmd=barrier_in") == "cmd=barrier_out rc=0"
            found = ask(f"cmd=get kvsname=x key={turn}-{(rank + 1) % size}")
        mapping = ask("cmd=get kvsname=x key=PMI_process_mapping")
        print(found.partition("value=")[2], mapping.partition("value=")[2])
        assert ask("cmd=finalize") == "cmd=finalize_ack rc=0"
        """,
    )
    expected = [f"{rank}: a=b c{(rank + 1) % 3} (vector,(0,2,1))" for rank in range(3)]
    assert (sorted(done.stdout.splitlines()), done.returncode) == (expected, 0), done.stderr


def test_components_make_one_world(run):
    done = run(
        "-w n1 -n1 : -w n2 -n2 : -w n1 -n1 -o 3",
        """
        start()
        ask(f"cmd=put key=k{rank} value=v{rank}")
        ask("cmd=barrier_in")
        if rank == 3:
            print(size, *(ask(f"cmd=get key=k{each}")[-2:] for each in range(size)))
        """,
    )
    assert (done.stdout, done.returncode) == ("4 v0 v1 v2 v3\n", 0), done.stderr


def test_pmi_1_answers_questions_and_declines_what_it_lacks(run):
    done = run(
        "",
        r"""
        print(start())
        print(ask("cmd=get_maxes"))
        print(ask("cmd=get kvsname=x key=absent"))
        print(ask("cmd=put kvsname=x key=long value=" + "x" * 1025))
        print(ask("mcmd=spawn\nnprocs=1\ntotspawns=1\nspawnssofar=1\nendcmd"))
        """,
    )
    assert done.stdout.splitlines() == [
        "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1",
        "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024",
        "cmd=get_result rc=1 msg=no_such_key",
        "cmd=put_result rc=1",
        "cmd=spawn_result rc=1 msg=not_supported_by_spur",
    ]


def test_pmi_2_has_keys_for_the_step_and_for_each_node(run):
    done = run(
        "-N2 --ntasks-per-node=2 -o 3",
        """
        start(2)
        assert f"rank={rank};size=4;" in ask2("cmd=fullinit;threaded=FALSE;")
        ask2(f"cmd=kvs-put;key=k{rank};value=a;;{rank};")
        if rank % 2 == 0:
            time.sleep(0.1)
            ask2(f"cmd=info-putnodeattr;key=first;value={rank};")
        print(ask2("cmd=info-getnodeattr;key=first;wait=TRUE;"))
        ask2("cmd=kvs-fence;")
        print(ask2("cmd=kvs-get;thrid=9;jobid=x;srcid=-1;key=k0;"))
        print(ask2("cmd=info-getjobattr;key=absent;"))
        ask2("cmd=finalize;")
        """,
    )
    assert done.stdout.splitlines() == [
        "cmd=info-getnodeattr-response;rc=0;found=TRUE;value=2;",
        "cmd=kvs-get-response;thrid=9;rc=0;found=TRUE;value=a;;0;",
        "cmd=info-getjobattr-response;rc=0;found=FALSE;",
    ]


@pytest.mark.parametrize(
    ("deed", "error"),
    [
        (r"send('cmd=abort exitcode=3\n'); os._exit(0)", "n2: task 1 aborted MPI with code 3"),
        ("start(2); ask2('cmd=abort;isworld=TRUE;msg=no\x1b;')", r"aborted MPI: no\x1b"),
        ("start(); os._exit(5)", "task 1 failed before MPI_Finalize"),
        ("os._exit(0)", "n2: its tasks have ended, and others wait for them in MPI"),
        ("send('x' * 9000)", "task 1 sent a PMI message of over 8,192 bytes"),
        ("start(2); send('999999')", "task 1 sent a PMI message of over 8,192 bytes"),
        ("start(2); send('nonsense')", "task 1 sent a PMI-2 message with no length"),
        ("ask('cmd=dance')", "task 1 sent the unknown PMI command 'dance'"),
        (r"send('cmd=get_maxes\n' * 5000)", "task 1 does not read PMI's answers"),
        ("while 1: ask('cmd=put key=k value=' + '\\1' * 1024)", "PMI keys past 16 MiB"),
    ],
)
def test_a_task_that_would_leave_the_others_waiting_ends_the_step(run, deed, error):
    done = run(
        "-N2", f"if rank == 0: start(); ask('cmd=barrier_in')\nelse:\n {deed}\ntime.sleep(600)"
    )
    assert done.returncode
    assert error in done.stderr


def test_a_task_that_leaves_a_barrier_on_its_own_node_ends_the_step(run):
    done = run("-N1 -n2", "if rank: start(); ask('cmd=barrier_in')")
    assert "task 0 has ended, and others wait for it in MPI" in done.stderr


def test_programs_without_mpi_are_not_disturbed(site):
    line = "srun -N2 --mpi=pmi2 sh -c 'sleep 0.$SLURM_PROCID; echo $PMI_RANK/$PMI_SIZE' | sort"
    assert site.sh(line) == "0/2\n1/2"


@pytest.mark.parametrize(
    ("nodes", "mapping"),
    [
        ([0, 0, 1, 1], "(vector,(0,2,2))"),
        ([0, 0, 0, 1, 2], "(vector,(0,1,3),(1,2,1))"),
        ([0, 1, 2] * 1000, "(vector,(0,3,1))"),
        ([1, 0, 1, 1], "(vector,(1,1,1),(0,1,1),(1,1,2))"),
    ],
)
def test_process_mapping(nodes, mapping):
    assert process_mapping(nodes) == mapping
