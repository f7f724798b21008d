"""Files that a user names on the command line: a program, and a list of nodes."""

import pytest


def test_srun_finds_a_program_in_the_working_directory(site):
    site.program("work/own-program", "echo found")
    assert site.sh("cd work; srun own-program") == "found"
    assert site.sh("srun --chdir=work own-program") == "found"


@pytest.mark.parametrize(
    "text",
    [b"\xef\xbb\xbfn1\r\nn2\r\n", b"# mine\n\n n2\t\nn1 # first\nn2", b"n1, n2,\n", b"n[1-2]"],
)
def test_a_nodefile_means_the_same_however_it_is_saved(site, text):
    (site.folder / "nodes.txt").write_bytes(text)
    assert site.sh("srun --nodefile=nodes.txt printenv SLURMD_NODENAME | sort") == "n1\nn2"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (b"# none\n", "nodes.txt names no node"),
        ("n1\n".encode("utf-16"), "nodes.txt: it is not UTF-8 text"),
        (b"n1\nn9\n", "there is no node n9"),
    ],
)
def test_a_fault_in_a_nodefile_is_named(site, text, error):
    (site.folder / "nodes.txt").write_bytes(text)
    done = site.run("sbatch --nodefile=nodes.txt --wrap true")
    assert (done.returncode, done.stdout) == (1, "")
    assert error in done.stderr
