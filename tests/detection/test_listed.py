"""gres.conf and fake_gpus.conf, and what a node makes of the two together."""

import pytest

from spur.api import FoundDevice
from spur.conf.load import read_config
from spur.conf.model import Severity
from spur.daemons.node_report import gres_lines
from spur.host.errors import CannotRun
from spur.node import hardware
from spur.plugins.gres.detection import simulated

FAKE = """\
Tesla V100|8|0-3|-1,2|/dev/null|GPU-aa|nvidia_gpu_env
Tesla V100|8|4-7|2,-1|/dev/zero
"""
GRES = "NodeName=n2 Name=gpu Type=v100 File=/dev/null,/dev/zero Cores=0-3 Flags=amd_gpu_env\n"
AS_SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "comments": lambda text: "# Zoë's\n\n" + text.replace("\n", " # one\n \t\n"),
    "spaces": lambda text: " " + text.replace("=", " = ").replace("|", "\t| "),
    "no last newline": str.rstrip,
    "case": lambda text: text.replace("Name=gpu", "NAME=GPU").replace("gpu_env", "GPU_ENV"),
}


@pytest.fixture
def list_devices(make_config, put, monkeypatch):
    """Of n2, which has two sockets of four cores and `gpu:v100:2`."""
    monkeypatch.setattr(hardware, "core_numbers", dict)

    def list_devices(gres, fake=FAKE):
        if fake is not None:
            put("fake_gpus.conf", fake)
        config = make_config(gres=gres)
        return list(gres_lines(config, config.nodes[1]))

    return list_devices


def test_fake_gpus_are_read_field_by_field(tmp_path, put):
    put("fake", "A100|8|0-1, 4|-1,2|/dev/a[0-1]|GPU-aa|amd_gpu_env, env_uuid\n(null)|8||(null)|/b")
    flags = ("amd_gpu_env", "env_uuid")
    assert simulated.gpus(tmp_path / "fake") == [
        FoundDevice(("/dev/a0", "/dev/a1"), "a100", "gpu", (0, 1, 4), (-1, 2), "GPU-aa", flags),
        FoundDevice(("/b",)),
    ]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (b"\na100,8,0-3", r":2: expected type\|CPU count"),
        (b"a100|8|0-3||/a|u|env_uuid|more", ":1: expected type"),
        (b"a100|8|many||/a", ":1: expected type"),
        (b"a100|8|0-3||", ":1: the GPU has no file"),
        (b"a100|8|0-3||/a|u|nvida_env", ":1: expected flags among .*, not 'nvida_env'"),
        (FAKE.encode("utf-16"), " is not UTF-8 text"),
    ],
)
def test_a_fault_in_fake_gpus_is_named(tmp_path, text, problem):
    (tmp_path / "fake").write_bytes(text)
    with pytest.raises(ValueError, match=f"fake{problem}"):
        simulated.gpus(tmp_path / "fake")


@pytest.mark.parametrize("save", AS_SAVED.values(), ids=AS_SAVED)
def test_files_mean_the_same_however_they_are_saved(list_devices, save):
    line = "Gres Name=gpu Type=v100 Count=1 Index={} File=/dev/{}"
    assert list_devices(save(GRES), fake=None) == [
        line.format(0, "null Cores=0-3 Links=(null) Flags=amd_gpu_env"),
        line.format(1, "zero Cores=0-3 Links=(null) Flags=amd_gpu_env"),
    ]
    assert list_devices("", save(FAKE)) == [
        line.format(0, "null Cores=0-3 Links=-1,2 UniqueId=GPU-aa Flags=nvidia_gpu_env"),
        line.format(1, "zero Cores=4-7 Links=2,-1"),
    ]


@pytest.mark.parametrize(
    ("first", "problem"),
    [
        ("File=/dev/null Cores=4-7", "gres.conf gives /dev/null Cores=4-7, and it is near 0-3"),
        ("File=/dev/null Links=-1,4", "gres.conf gives /dev/null Links=-1,4, and it has -1,2"),
        ("File=/dev/full", "gres/gpu count reported lower than configured (1 < 2)"),
    ],
)
def test_gres_conf_at_odds_with_the_hardware_names_both(list_devices, first, problem):
    with pytest.raises(CannotRun) as raised:
        list_devices(f"NodeName=n2 Name=gpu {first}\nNodeName=n2 Name=gpu File=/dev/zero")
    assert problem in str(raised.value)


@pytest.mark.parametrize(
    ("gres", "problem"),
    [
        ("", r"type \(tesla_k80\) reported but not configured; .*\(0 < 2\)"),
        (GRES, "gres.conf gives /dev/null Type=v100, and it is tesla_k80"),
    ],
)
def test_hardware_of_another_type_is_named(list_devices, gres, problem):
    with pytest.raises(CannotRun, match=problem):
        list_devices(gres, FAKE.replace("V100", "K80"))


@pytest.mark.parametrize(
    ("text", "severity", "finding"),
    [
        ("Name=gpu File=", Severity.ERROR, "expected absolute paths"),
        ("Name=gpu File=nvidia[0-3]", Severity.ERROR, "expected absolute paths"),
        ("Name=gpu Cores=", Severity.ERROR, "expected numbers of cores"),
        ("Name=gpu Cores=8", Severity.ERROR, "core 8, and n1 has 8 cores"),
        (
            "NodeName=n2 Name=gpu File=/a Count=2",
            Severity.ERROR,
            "Count=2 is not the number of devices, 1",
        ),
        ("File=/a", Severity.ERROR, "the line has no Name"),
        ("AutoDetect=nvml\nAutoDetect=rsmi", Severity.ERROR, "both nvml and rsmi"),
        ("NodeName=n9 Name=gpu File=/a", Severity.NOTICE, "slurm.conf has none of its nodes"),
        ("NodeName=n2 Name=gpu File=/a,/a", Severity.NOTICE, "/a is listed twice"),
        ("NodeName=n2 Name=gpu File=/a", Severity.NOTICE, "n2 has 1 gpu here and 2 in its Gres="),
    ],
)
def test_a_fault_in_gres_conf_is_named(make_config, put, tmp_path, text, severity, finding):
    make_config()
    put("gres.conf", text)
    (found,) = read_config(tmp_path / "slurm.conf").findings()
    assert (found.file, found.severity) == (str(tmp_path / "gres.conf"), severity)
    assert finding in f"{found.message} {found.fix}"
