import time

import pytest

from spur.conf.load import read_config
from spur.conf.model import Severity
from spur.host import calls
from spur.testing.cluster import OWNER, Cluster
from spur.testing.commands import Shell, request_of


class Site(Cluster):
    """A cluster of the nodes that a test names, driven by commands."""

    def __init__(self, folder, lines, gres):
        self.folder = folder
        super().__init__(self.read(lines, gres))

    def read(self, lines, gres):
        defaults = (
            "" if "DefMem" in lines or "SelectTypeParameters" in lines else "DefMemPerCPU=1\n"
        )
        partition = "" if "PartitionName" in lines else "PartitionName=main Nodes=ALL Default=YES\n"
        (self.folder / "slurm.conf").write_text(
            "ClusterName=c\nSlurmctldHost=h\nGresTypes=gpu,shard,mps,nic,bw,lic\n"
            f"NodeName=DEFAULT RealMemory=1000\n{defaults}{partition}{lines}"
        )
        (self.folder / "gres.conf").write_text(gres)
        reading = read_config(self.folder / "slurm.conf")
        assert not [each for each in reading.findings() if each.severity is not Severity.NOTICE]
        return reading.config

    def restart_with(self, lines, gres=""):
        """No node has called when it returns."""
        self.config = self.read(lines, gres)
        for config in self.config.nodes:
            fresh, node = self.new_node(config), self.nodes[config.name]
            node.host, node.survey = fresh.host, fresh.survey
        self.crash()
        self.deliver_all()

    def reconnect(self):
        for node in self.nodes.values():
            self.connect(node)
        self.deliver_all()

    def run(self, line, user=OWNER, files=None, **environment):
        return Shell(self.config, self.exchange, user, "/", environment, files or {}).run(line)

    def sbatch(self, options="", user=OWNER):
        done = self.run(f"sbatch --parsable {options} --wrap true", user)
        assert not done.code, done.err
        return int(done.out)

    def refusal(self, options):
        done = self.run(f"sbatch {options} --wrap true")
        assert done.code
        return done.err

    def srun(self, job, options=""):
        """The step's launches, by node."""
        request = request_of(
            ["srun", f"--jobid={job}", *options.split(), "true"], self.config, OWNER
        )
        step = self.call(calls.CreateStep(request.job, request.spec, b"", b""), OWNER).step_id
        return self.launches(job, step)

    def launches(self, job, step=-5):
        return {
            name: launch
            for name, node in self.nodes.items()
            for launch in node.running.values()
            if (launch.job_id, launch.step_id) == (job, step)
        }

    def held(self, options):
        """What a new job gets, as `scontrol -d show job` lists it."""
        shown = self.run(f"scontrol -d show job {self.sbatch(options)}").out
        return [
            line.strip().removeprefix("Nodes=") for line in shown.splitlines() if "CPU_IDs" in line
        ]

    def moment(self, seconds_ahead):
        return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(self.now + seconds_ahead))

    def states(self, *jobs):
        return " ".join(self.job(job).state[0] for job in jobs)


@pytest.fixture
def site(tmp_path):
    return lambda lines, gres="": Site(tmp_path, lines, gres)
