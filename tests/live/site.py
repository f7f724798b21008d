"""A cluster of real daemons in a temporary folder."""

import contextlib
import os
import pwd
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

from spur.rpc.identity import create_key

BIN = Path(sys.executable).parent
PATIENCE_S = 30


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came to that"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Site:
    def __init__(self, folder, extra="", nodes=2):
        self.folder, self.daemons = folder, {}
        self.node_names = [f"n{number + 1}" for number in range(nodes)]
        self.environment = {
            "PATH": f"{BIN}:/usr/bin:/bin",
            "HOME": str(folder),
            "SLURM_CONF": str(folder / "slurm.conf"),
        }
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        user = pwd.getpwuid(os.getuid()).pw_name
        create_key(folder / "slurm.key")
        self.write(
            "slurm.conf",
            f"""
            ClusterName=lab
            SlurmctldHost=localhost
            SlurmctldPort={self.port}
            SlurmUser={user}
            SlurmdUser={user}
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool/%n
            SlurmctldPidFile={folder}/controller.pid
            SlurmdPidFile={folder}/%n.pid
            SlurmctldLogFile={folder}/controller.log
            SlurmdLogFile={folder}/%n.log
            SlurmdParameters=config_overrides
            SchedulerParameters=requeue_delay=0
            KillWait=1
            DefMemPerCPU=500
            GresTypes=gpu
            NodeName=n[1-{nodes}] Sockets=2 CoresPerSocket=2 RealMemory=8000 Gres=gpu:2
            PartitionName=main Nodes=ALL Default=YES DefaultTime=60
            {extra}
            """,
        )

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text).lstrip())

    def program(self, name, body):
        (self.folder / name).parent.mkdir(exist_ok=True)
        self.write(name, f"#!/bin/bash\ncd {self.folder}\n{textwrap.dedent(body)}\n")
        (self.folder / name).chmod(0o755)

    def configure(self, lines):
        with (self.folder / "slurm.conf").open("a") as file:
            file.write(lines + "\n")

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def start(self, *names):
        """`controller`, `login` or nodes' names; by default the controller and every node."""
        for name in names or ["controller", *self.node_names]:
            command = {"controller": "spurctld -D", "login": "sackd -D"}.get(
                name, f"spurd -D -N {name}"
            )
            self.daemons[name] = self.popen(f"exec {command}", output=subprocess.DEVNULL)
        if not names:
            self.wait_for_nodes()
        return self

    def wait_for_nodes(self):
        wait_until(lambda: (states := self.run("sinfo -ho %t").stdout) and "*" not in states)

    def kill(self, *names):
        for name in names:
            with self.daemons.pop(name) as daemon:
                daemon.kill()

    def popen(self, line, output=subprocess.PIPE, stdin=subprocess.DEVNULL):
        streams = {"stdin": stdin, "stdout": output, "stderr": output, "text": True}
        return subprocess.Popen(
            ["bash", "-c", line], cwd=self.folder, env=self.environment, **streams
        )

    def run(self, line):
        with self.popen(line) as process:
            try:
                stdout, stderr = process.communicate(timeout=PATIENCE_S)
            finally:
                process.kill()
        return subprocess.CompletedProcess(line, process.returncode, stdout, stderr)

    def sh(self, line):
        """The output of a line that must succeed."""
        done = self.run(line)
        assert done.returncode == 0, done
        return done.stdout.strip()

    def submit(self, arguments):
        return int(self.sh(f"sbatch --parsable {arguments}"))

    def field(self, job, name):
        return self.sh(f"squeue -h -t all -j {job} -O {name}:")

    def wait_for(self, job, state):
        wait_until(lambda: self.field(job, "State") == state)

    def wait_for_pid(self, file):
        return int(wait_until(lambda: self.read(file).strip()))

    def processes(self, part_of_command=""):
        """All that this site has started, however indirectly."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_ours = process.environ().get("SLURM_CONF") == self.environment["SLURM_CONF"]
                if is_ours and part_of_command in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def close(self):
        self.kill(*list(self.daemons))
        while left := self.processes():
            for process in left:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
