"""A GPU job's life on a throw-away cluster, with the controller killed during its fabric setup."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

SCRIPT = """\
#!/bin/sh
srun sh -c 'echo "task $SLURM_PROCID on $SLURMD_NODENAME has GPUs $CUDA_VISIBLE_DEVICES"'
"""


class Demo:
    def __init__(self, folder: Path) -> None:
        self.folder, self.fabric = folder, folder / "fabric"
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
            "HOME": str(folder),
            "FABRIC_SWEEP_SECONDS": "2",  # Long enough to be killed in.
        }

    def run(self, line: str, *, show: bool = True) -> str:
        done = subprocess.run(
            line,
            shell=True,
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if show or done.returncode:
            print(f"$ {line}\n{done.stdout}", end="", flush=True)
        if done.returncode:
            sys.exit(f"That failed with exit code {done.returncode}.")
        return done.stdout

    def play(self) -> None:
        heading("A cluster of two nodes with stand-in GPUs")
        (self.folder / "switch.lua").write_text(Path(__file__).with_name("switch.lua").read_text())
        (self.folder / "job.sh").write_text(SCRIPT)
        self.run("spur up --nodes 2 --gpus 2 --switch switch.lua --dir .")
        self.run("sinfo -N -O NodeList:10,StateLong:8,Gres")

        heading("The selector places the job, and switch.lua starts on its fabric partition")
        self.run("sbatch -N2 --gres=gpu:2 --network=demo job.sh")
        wait_until("the setup has begun", lambda: any(self.fabric.glob("partitions/*")))
        self.run("scontrol -d show job 1 | grep -E 'SLUID|JobState|CPU_IDs'")
        (claim,) = self.fabric.glob("claimed/*")
        key = claim.read_text()

        heading("The controller is killed in the middle of that, and started again")
        os.kill(pid := int((self.folder / "run/spurctld.pid").read_text()), signal.SIGKILL)
        print(f"$ kill -9 {pid}")
        was_cut_off = "joins" not in self.log()
        self.run("spurctld")
        self.run("squeue")

        heading("The setup runs again and finds its key; the tasks run; the teardown follows")
        wait_until("the job has ended", lambda: not self.run("squeue -h", show=False))
        output = self.run("sort slurm-1.out")
        self.run("cut -d' ' -f2- log/spurctld.log")
        state = self.run("squeue -h -t all -O State:12,RestartCnt", show=False).split()

        heading("Checks")
        check("the first setup was cut off", was_cut_off)
        check(
            "both setups had the same SLUID and key",
            self.log().count(f"{claim.name} has partition key {key}") == 2,
        )
        check("the job completed on its first run", state == ["COMPLETED", "0"])
        check(
            "a task on each node saw two GPUs",
            output == "task 0 on n1 has GPUs 0,1\ntask 1 on n2 has GPUs 0,1\n",
        )
        check("there was one teardown", self.log().count("is removed") == 1)
        check("the key is free again", not claim.exists() and (self.fabric / "free" / key).exists())

    def log(self) -> str:
        return (self.folder / "log/spurctld.log").read_text()

    def is_all_gone(self) -> bool:
        for variables in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if b"HOME=%b\0" % bytes(self.folder) in variables.read_bytes():
                    return False
        return True


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def check(claim: str, holds: bool) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}")
    print(f"ok: {claim}")


def wait_until(claim: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 30
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"FAILED: gave up waiting until {claim}")
        time.sleep(0.02)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="spur-demo-") as folder:
        demo = Demo(Path(folder).resolve())
        try:
            demo.play()
        finally:
            demo.run("spur down --dir .", show=False)
        wait_until("nothing is left running", demo.is_all_gone)
    print("ok: nothing is left running\n\nAll checks passed.")


if __name__ == "__main__":
    main()
