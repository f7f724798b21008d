import json

import pytest
from click.testing import CliRunner

from spur.conf.load import read_config
from spur.tool.main import spur

SITE = """\
ClusterName=Site
SlurmctldHost=head(10.0.0.1)  # the controller
GresTypes=gpu
PartitionName=DEFAULT MaxTime=2-0
PartitionName=gpu Nodes=gpus Default=YES
PartitionName=all Nodes=ALL MaxTime=30
NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=64000
NodeName=cpu[08-11]
Include nodes.conf
NodeSet=gpus Feature=a100
"""
NODES = "NodeName=r[1-2]g[1,3] \\\n  Gres=gpu:a100:4 Features=a100,ib"


@pytest.fixture
def write(tmp_path):
    def write(main=SITE, change=str, encoding="utf-8"):
        (tmp_path / "nodes.conf").write_bytes(change(NODES).encode(encoding))
        (tmp_path / "slurm.conf").write_bytes(change(main).encode(encoding))
        return tmp_path / "slurm.conf"

    return write


def check(path, *options):
    return CliRunner().invoke(
        spur, ["config", "check", str(path), *options], catch_exceptions=False
    )


def test_defaults_sets_includes_and_host_lists(write):
    config = read_config(write()).config
    gpu, everything = config.partitions
    assert (config.cluster_name, config.controller_address) == ("site", "10.0.0.1")
    assert (gpu.nodes, gpu.max_time_min) == (("r1g1", "r1g3", "r2g1", "r2g3"), 2880)
    assert (len(everything.nodes), everything.max_time_min) == (8, 30)
    assert {(node.cpus, node.memory_mib) for node in config.nodes} == {(32, 64000)}


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text.replace("\n", "\r\n"), "utf-8"),
        (str, "utf-8-sig"),
        (str.lower, "utf-8"),
        (lambda text: text.replace("=", " = "), "utf-8"),
        (lambda text: "\n\n" + text.replace(" ", " \t").replace("\nN", "\n\n  N"), "utf-8"),
        (lambda text: text.replace("the controller", "caf\xe9"), "latin-1"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(write, change, encoding):
    clean = read_config(write()).config
    reading = read_config(write(change=change, encoding=encoding))
    assert (reading.config, reading.findings()) == (clean, [])


def test_the_summary(write):
    result = check(write(), "--json")
    assert (result.exit_code, json.loads(result.output)) == (
        0,
        {
            "node_count": 8,
            "partitions": {"gpu": 4, "all": 8},
            "default_partition": "gpu",
            "total_gpus": 16,
            "findings": [],
        },
    )


def test_every_fault_is_listed_at_once_with_its_place_and_fix(write):
    path = write(
        SITE + "KillWait=soon\nKilWait=3\nPartitionName=p Nodes=gone\nNodeName=cpu08\nUsePAM=1"
    )
    result = check(path)
    assert result.exit_code == 1
    assert [line.removeprefix(f"{path}:") for line in result.output.splitlines()[:4]] == [
        "11: error: KillWait=soon is not valid; expected a whole number from 0 to 65535",
        "12: notice: KilWait is not a known key; did you mean KillWait?",
        "13: error: PartitionName=p names undefined nodes: gone; define them with NodeName or"
        " NodeSet",
        "14: error: node cpu08 is defined twice; remove one definition",
    ]
    assert f"{path}:15: unsafe: UsePAM is not honoured" in result.output


@pytest.mark.parametrize(
    "line",
    [
        "AuthType=auth/munge",
        "UsePAM=1",
        "SwitchType=switch/other",
        "SwitchType=lua",
        "Prolog=/x",
        "MailProg=x",
    ],
)
def test_a_key_that_is_not_honoured_or_names_a_missing_file_is_named_but_is_no_fault(write, line):
    result = check(write(SITE + line))
    assert (result.exit_code, ":11: " in result.output) == (0, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Include slurm.conf", "itself"),
        ("Include missing.conf", "missing.conf"),
        ("NodeName=n[1-99999][1-99999]", "at most 250,000"),
        ("NodeName=n[3-1]", "invalid range"),
        ("NodeName=", "names no node"),
        ('Reason="open', "quote"),
        ("PrologSlurmctld=slurm.conf", "slurm.conf is not executable"),
    ],
)
def test_faults(write, line, message):
    result = check(write(SITE + line))
    assert result.exit_code == 1
    assert message in result.output


@pytest.mark.parametrize(
    ("line", "finding"),
    [
        ("Name=gpus File=/dev/x", "notice: the line is not honoured"),
        ("Name=gpu Type=v100 File=/dev/x", "notice: the line is not honoured"),
        ("Name=gpu Count=2 File=/dev/x", "error: Count=2 is not the number of devices"),
        ("Name=gpu Cores=0-16", "error: Cores names core 16"),
        ("Name= File=/dev/x", "error: Name= is not valid"),
    ],
)
def test_no_line_of_gres_conf_is_silently_ignored(write, tmp_path, line, finding):
    (tmp_path / "gres.conf").write_text(line)
    assert f"gres.conf:1: {finding}" in check(write()).output
