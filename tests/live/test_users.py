"""Two accounts that the system has, on one cluster."""

import os
import pwd
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.live.site import Site, wait_until

# Becomes the user only once Spur is imported, since they may be unable to read the checkout.
AS_USER = """
import ctypes, os, pwd, sys
import spur.cli.srun_io, spur.cli.thin
user = pwd.getpwnam(sys.argv.pop(1))
os.setgroups([]); os.setgid(user.pw_gid); os.setuid(user.pw_uid)
ctypes.CDLL(None).prctl(4, 1)
spur.cli.thin.main(sys.argv.pop(1))
"""
OWNER, OTHER = (f"{sys.executable} as_user.py {name}" for name in ("nobody", "daemon"))


@pytest.fixture
def open_site():
    if os.geteuid() != 0:
        pytest.skip("only root can run jobs as someone else")
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o1777)
    with closing(Site(folder, nodes=1)) as site:
        site.write("as_user.py", AS_USER)
        yield site
    shutil.rmtree(folder)


def test_jobs_run_as_their_owner_and_open_files_as_them(open_site):
    site = open_site.start()
    site.sh(f"USER=root SLURM_JOB_UID=0 {OWNER} sbatch -W -o job.out --wrap 'id -un; id -G'")
    assert site.read("job.out") == f"nobody\n{pwd.getpwnam('nobody').pw_gid}\n"
    assert (site.folder / "job.out").owner() == "nobody"
    assert site.sh(f"{OWNER} srun sh -c 'id -un > /dev/stdout'") == "nobody"

    key = (site.folder / "slurm.key").read_bytes()
    for job, option in enumerate(["--output", "--input"], start=3):
        assert site.run(f"{OWNER} sbatch -W {option}=slurm.key --wrap cat").returncode == 1
        assert site.field(job, "Reason").endswith("slurm.key: Permission denied")
    assert "Permission denied" in site.run(f"{OWNER} scontrol write batch 1 slurm.key").stderr
    assert (site.folder / "slurm.key").read_bytes() == key
    assert "--uid" in site.run(f"{OWNER} sbatch --uid=0 --wrap true").stderr


def test_nobody_touches_or_reads_anothers_job(open_site):
    site = open_site.start()
    site.write("job.sh", "#!/bin/sh\n# in-the-script\necho in-the-output\nexec sleep 600\n")
    site.sh(f"umask 077; TOKEN=in-the-environment {OWNER} sbatch -a 0-9%1 -o job.out < job.sh")
    wait_until(lambda: site.read("job.out"))
    before = site.sh("squeue -ho '%i %T %l %k %r'")

    for line in (
        *(f"scancel {what}" for what in ("1", "1_0", "1_[3-5]", "2.batch", "-s TERM -f 2")),
        *(f"scontrol {verb} 1" for verb in ("hold", "release", "requeue", "suspend")),
        *(f"scontrol update JobId=1 {key}" for key in ("Comment=x", "ArrayTaskThrottle=5")),
        "scontrol write batch_script 2 -",
        "srun --jobid=2 --overlap true",
        "sstat -a -j 2",
    ):
        done = site.run(f"{OTHER} {line}")
        assert (line, bool(done.returncode), "denied" in done.stderr) == (line, True, True)
    site.run(f"{OTHER} scancel -u nobody; {OTHER} scancel -t PD")
    assert site.sh("squeue -ho '%i %T %l %k %r'") == before

    shown = "".join(
        site.sh(f"{OTHER} {line}")
        for line in ("scontrol -d show job", "squeue --json", "squeue -o %all", "sacct -aPo ALL")
    )
    search = "grep -rsah -o in-the-[a-z]* job.out spool state *.log /proc/[0-9]*/environ; true"
    assert "in-the-" not in shown + site.sh(f"{OTHER} srun sh -c '{search}'")
    assert site.sh(f"{OWNER} scontrol write batch_script 2 -") == site.read("job.sh").strip()


def test_private_data_hides_others_jobs(open_site):
    open_site.configure("PrivateData=jobs")
    site = open_site.start()
    site.sh(f"{OWNER} sbatch -J secret -W --wrap true; {OWNER} sbatch -J secret -H --wrap true")
    for line in ("squeue -t all -u nobody", "scontrol show job 2", "sacct -a", "sacct -j 1"):
        assert "secret" in site.sh(f"{OWNER} {line}")
        assert "secret" not in site.run(f"{OTHER} {line}").stdout


def test_names_and_comments_stay_text(open_site):
    open_site.configure("SlurmctldDebug=debug")
    site, text = open_site.start(), r"$'a\n2 forged|\e[2J$(touch run);`touch run`\'%s'"
    site.sh(
        f"{OWNER} sbatch -W -o job.out -J {text} --comment {text} --wrap 'printenv SLURM_JOB_NAME'"
    )
    assert site.read("job.out") == site.sh(f"printf %s {text}") + "\n"
    for line in (
        "squeue -h -t all -o '%j %k'",
        "scontrol -o show job",
        "sacct -anXP -o JobName,Comment,SubmitLine",
    ):
        (shown,) = site.sh(line).splitlines()
        assert ("forged" in shown, shown.isprintable()) == (True, True)
    assert "\x1b" not in site.read("controller.log") + site.read("n1.log")
    assert not (site.folder / "run").exists()
