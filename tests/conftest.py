import textwrap

import pytest
from hypothesis import settings

from spur.conf.load import read_config
from spur.conf.model import Severity
from spur.testing.cluster import Cluster

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

LAB = """
ClusterName=lab
SlurmctldHost=head
DefMemPerCPU=500
GresTypes=gpu
NodeName=n1 Sockets=2 CoresPerSocket=4 RealMemory=16000 Gres=gpu:a100:4 Features=a100,ib
NodeName=n2 Sockets=2 CoresPerSocket=4 RealMemory=16000 Gres=gpu:v100:2 Features=v100,ib
NodeName=n3 Sockets=1 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=8000
PartitionName=main Nodes=n[1-3] Default=YES DefaultTime=01:00:00 MaxTime=1-00:00:00
PartitionName=gpu Nodes=n[1-2] MaxTime=04:00:00
"""


@pytest.fixture
def make_config(tmp_path):
    """The lab cluster, with more lines or with text replaced."""

    def make(extra="", gres="", swap=("", "")):
        (tmp_path / "slurm.conf").write_text(LAB.replace(*swap) + textwrap.dedent(extra))
        (tmp_path / "gres.conf").write_text(textwrap.dedent(gres))
        reading = read_config(tmp_path / "slurm.conf")
        assert not [each for each in reading.findings() if each.severity is Severity.ERROR]
        return reading.config

    return make


@pytest.fixture
def cluster(make_config):
    return Cluster(make_config())
