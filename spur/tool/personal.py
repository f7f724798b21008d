"""spur up and spur down: a cluster of one's own, on one machine, with no root."""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path

import click

from spur.cli import discovery
from spur.conf.hostlist import compress
from spur.conf.load import read_config
from spur.conf.model import Config
from spur.host.devices import Survey
from spur.host.node_messages import Terminate
from spur.node import hardware, survey
from spur.node.spool import Spool, send_order
from spur.process import family
from spur.process.locks import live_pid
from spur.rpc.identity import KEY_FILE, create_key

_MARK = "# Written by `spur up`, and written anew when it is given --nodes, --gpus or --switch.\n"
_FILTER_PREFIXES = ("SCANCEL_", "SINFO_", "SQUEUE_")
_START_PATIENCE_S = 60
_TEMPLATE = """\
ClusterName=spur
SlurmctldHost=localhost
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation="{folder}/state"
SlurmdSpoolDir="{folder}/spool/%n"
SlurmctldPidFile="{folder}/run/spurctld.pid"
SlurmdPidFile="{folder}/run/spurd-%n.pid"
SlurmctldLogFile="{folder}/log/spurctld.log"
SlurmdLogFile="{folder}/log/spurd-%n.log"
DefMemPerCPU={memory_per_cpu_mib}
ReturnToService=2
AuthAltTypes=auth/jwt
SchedulerParameters=requeue_delay=1
{extras}NodeName=DEFAULT Sockets={layout.sockets} CoresPerSocket={layout.cores_per_socket} \\
    ThreadsPerCore={layout.threads_per_core} RealMemory={memory_mib}
{nodes}PartitionName=main Nodes=ALL Default=YES
"""


def up(folder: Path | None, nodes: int | None, gpus: int | None, switch: Path | None) -> None:
    link = Path(os.fsdecode(discovery.personal_cluster_link()))
    cluster = Cluster((folder or link.with_name("cluster")).resolve())
    if cluster.daemons():
        raise click.ClickException(f"the cluster in {cluster.folder} is up; `spur down` stops it")
    if not cluster.config.exists() or (nodes, gpus, switch) != (None, None, None):
        cluster.configure(nodes or 1, gpus, switch)
    count = cluster.start()
    click.echo(f"The cluster in {cluster.folder} is up, with {count} node{'s' * (count > 1)}.")
    if cluster.rest_address:
        click.echo(
            f"Its REST API is at http://{cluster.rest_address} (get a token: `scontrol token`)."
        )

    if link.exists() and link.resolve() != cluster.folder and Cluster(link.resolve()).daemons():
        click.echo(
            f"Commands go to the one in {link.resolve()}, unless SLURM_CONF={cluster.config}"
        )
        return
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(cluster.folder)
    if (given := os.environ.get("SLURM_CONF")) and Path(given).resolve() != cluster.config:
        click.echo(f"Unset SLURM_CONF, or commands will go to {given}.")


def down(folder: Path | None) -> None:
    link = Path(os.fsdecode(discovery.personal_cluster_link()))
    cluster = Cluster((folder or link).resolve())
    was_up = cluster.stop()
    if link.is_symlink() and link.resolve() == cluster.folder:
        link.unlink()
    click.echo(f"The cluster in {cluster.folder} is down." if was_up else "No cluster is up.")


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder, self.config = folder, folder / "slurm.conf"
        self.rest_address = ""
        self._environment = os.environ | {"SLURM_CONF": str(self.config)}

    def configure(self, nodes: int, gpus: int | None, switch: Path | None) -> None:
        if not set(str(self.folder)).isdisjoint('"#%\\\n' + (",[] " if gpus else "")):
            raise click.ClickException(f"slurm.conf cannot name {self.folder}: give another --dir")
        if self.config.exists() and not self.config.read_bytes().startswith(_MARK.encode()):
            raise click.ClickException(f"{self.config} is not one that `spur up` wrote")
        self.folder.mkdir(mode=0o700 if os.geteuid() else 0o755, parents=True, exist_ok=True)
        if not (self.folder / KEY_FILE).exists():
            create_key(self.folder / KEY_FILE)
        counts = self._write_gres_conf(nodes, gpus)
        extras = "GresTypes=gpu\n" * any(counts)
        if switch:
            self._link_script(switch.resolve())
            extras += "SwitchType=switch/lua\nDebugFlags=Switch\n"
        layout, memory_mib = hardware.layout(), hardware.memory_mib()
        text = _TEMPLATE.format(
            port=_free_port(),
            user=pwd.getpwuid(os.geteuid()).pw_name,
            folder=self.folder,
            memory_per_cpu_mib=memory_mib // layout.cpus,
            extras=extras,
            nodes="".join(
                f"NodeName={compress(f'n{n}' for n, _ in run)}"
                + f" Gres=gpu:{count}" * bool(count)
                + "\n"
                for count, run in itertools.groupby(enumerate(counts, 1), key=lambda each: each[1])
            ),
            layout=layout,
            memory_mib=memory_mib,
        )
        self.config.write_text(_MARK + text)

    def _write_gres_conf(self, nodes: int, stand_ins: int | None) -> list[int]:
        """Returns how many GPUs each node has. Real ones are dealt out, so that none is on two."""
        file = self.folder / "gres.conf"
        if stand_ins:
            (self.folder / "dev").mkdir(exist_ok=True)
            for index in range(stand_ins):
                (self.folder / f"dev/gpu{index}").touch()
            file.write_text(f'Name=gpu File="{self.folder}/dev/gpu[0-{stand_ins - 1}]"\n')
            return [stand_ins] * nodes
        config = Config(str(self.config))
        method = survey.method_of(config, "") or "full"
        found = Survey() if stand_ins == 0 else survey.detect(config, method)
        if found.problem:
            raise click.ClickException(f"{found.problem}\n--gpus 0 does without GPUs.")
        dealt = [(found.detected or ())[node::nodes] for node in range(nodes)]
        lines = [
            f"NodeName=n{node} Name=gpu MultipleFiles={','.join(gpu.files)}\n"
            for node, gpus in enumerate(dealt, 1)
            for gpu in gpus
        ]
        file.write_text("".join(["AutoDetect=full\n" * bool(lines), *lines]))
        return list(map(len, dealt))

    def start(self) -> int:
        """Returns the number of nodes, once all have registered."""
        (self.folder / "run").mkdir(exist_ok=True)
        config = read_config(self.config).config
        names = [node.name for node in config.nodes]
        commands = [["spurctld"], *(["spurd", "-N", name] for name in names)]
        if config.accepts_tokens:
            self.rest_address = self._lasting_rest_address(config)
            pid_file, log = self.folder / "run/spurrestd.pid", self.folder / "log/spurrestd.log"
            options = [f"--detach={pid_file}", f"-L{log}", *["-unobody"] * (os.geteuid() == 0)]
            commands.append(["spurrestd", *options, self.rest_address])
        starters = [self._popen(*command) for command in commands]
        outputs = [(starter.communicate()[0], starter.returncode) for starter in starters]
        problem = next((output for output, code in outputs if code), None)
        if problem is None and not _wait_until(self._are_nodes_up, _START_PATIENCE_S):
            problem = f"the nodes have not registered: see {self.folder}/log"
        if problem is not None:
            self._end_daemons()
            raise click.ClickException(f"the cluster does not start:\n{problem.rstrip()}")
        return len(names)

    def _lasting_rest_address(self, config: Config) -> str:
        if not (file := self.folder / "spurrestd.address").exists():
            ports = (_free_port() for _ in itertools.count())
            file.write_text(f"127.0.0.1:{next(p for p in ports if p != config.controller_port)}\n")
        return file.read_text(errors="replace").strip()

    def stop(self) -> bool:
        was_up = bool(self.daemons())
        if was_up and self._run("scontrol", "ping").endswith("UP\n"):
            self._end_jobs()
        self._end_daemons()
        # A daemon that had died could not pass the cancellation on.
        if self._terminate_steps():
            was_up = True
            _wait_until(lambda: not self._terminate_steps(), self._job_patience_s())
        return was_up

    def _terminate_steps(self) -> int:
        """Returns how many are still running."""
        count = 0
        for spool in map(Spool, map(str, self.folder.glob("spool/*/"))):
            for key in spool.keys("ctl"):
                with contextlib.suppress(OSError), open(spool.open_orders(key), "wb", 0) as fifo:
                    count += 1
                    send_order(fifo.fileno(), Terminate(*key, "DUE TO SHUTDOWN"))
        return count

    def _job_patience_s(self) -> int:
        return read_config(self.config).config.kill_wait_s + 15

    def daemons(self) -> list[int]:
        return list(filter(None, map(live_pid, self.folder.glob("run/*.pid"))))

    def _link_script(self, script: Path) -> None:
        """A link, so that edits to the script apply at once."""
        link = self.folder / "switch.lua"
        if link.resolve() != script:
            if link.exists() and not link.is_symlink():
                raise click.ClickException(f"{link} is in the way of {script}")
            link.unlink(missing_ok=True)
            link.symlink_to(script)

    def _are_nodes_up(self) -> bool:
        states = self._run("sinfo", "-ahN", "-o", "%t")
        return bool(states) and "*" not in states

    def _end_jobs(self) -> None:
        """Partitions are closed meanwhile, so that no pending job takes a cancelled one's place."""
        rows = [line.split() for line in self._run("sinfo", "-ah", "-o", "%R %a").splitlines()]
        open_states = {name: state for name, state in rows if state in ("up", "drain")}
        for name in open_states:
            self._run("scontrol", "update", f"PartitionName={name}", "State=DOWN")
        self._run("scancel", "--state=RUNNING,CONFIGURING")
        patience_s = self._job_patience_s()
        if not _wait_until(lambda: not self._run("squeue", "-ah", "-t", "R,CF,CG"), patience_s):
            click.echo(
                "Some jobs are still completing, and will go on at the next start.", err=True
            )
        # With the nodes gone first, nothing can start when the partitions are open again.
        self._end_daemons(spare=live_pid(self.folder / "run/spurctld.pid"))
        for name, state in open_states.items():
            self._run("scontrol", "update", f"PartitionName={name}", f"State={state}")

    def _end_daemons(self, spare: int | None = None) -> None:
        pids = [pid for pid in self.daemons() if pid != spare]
        for number in (signal.SIGTERM, signal.SIGKILL):
            family.send_signal(pids, number)
            if _wait_until(lambda: not any(map(_is_running, pids)), 10):
                return

    def _popen(self, program: str, *arguments: str) -> "subprocess.Popen[str]":
        folders = (os.path.dirname(sys.argv[0]), sysconfig.get_path("scripts"))
        found = shutil.which(program, path=os.pathsep.join(filter(None, folders))) or program
        return subprocess.Popen(
            [os.path.abspath(found), *arguments],
            env={k: v for k, v in self._environment.items() if not k.startswith(_FILTER_PREFIXES)},
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def _run(self, *command: str) -> str:
        return self._popen(*command).communicate()[0]


def _is_running(pid: int) -> bool:
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    return port


def _wait_until(is_done: Callable[[], bool], patience_s: float) -> bool:
    deadline = time.monotonic() + patience_s
    while not is_done():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
