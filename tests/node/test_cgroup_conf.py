import pytest

from spur.conf.model import Config
from spur.plugins.task_cgroup import Cgroups
from spur.plugins.task_cgroup.settings import Settings, read_settings


@pytest.fixture
def config(tmp_path):
    def make(text):
        (tmp_path / "cgroup.conf").write_bytes(text.encode())
        return Config(str(tmp_path / "slurm.conf"))

    return make


def test_a_file_as_windows_saves_it(config):
    text = '\ufeff# x\r\n\r\n constraincores = YES \r\nCgroupPlugin="CGROUP/V2"\r\nMinRAMSpace=40M'
    settings, report = read_settings(config(text))
    assert settings == Settings("v2", constrains_cores=True, min_ram_mib=40)
    assert report.findings == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ConstrainCores=maybe", "cgroup.conf:1: error: ConstrainCores=maybe is not valid"),
        ("MaxRAMPercent=101", "expected a percentage from 0 to 100"),
        ("AllowedRAMSpace=nan", "expected a percentage"),
        ("ConstrainRAM=yes", "ConstrainRAM is no constraint"),
        ("ConstrainKmemSpace=yes", "ConstrainKmemSpace is not honoured"),
        ("ConstrainCores", "unexpected 'ConstrainCores'"),
    ],
)
def test_what_would_drop_a_limit_is_a_problem(config, line, message):
    (problem,) = Cgroups(config(line)).check_config()
    assert message in problem


def test_keys_that_are_not_honoured_are_named(config):
    text = "CgroupAutomount=yes\nSignalChildrenProcesses=no\nEnableExtraControllers=all\nFoo=1"
    findings = read_settings(config(text))[1].findings
    assert [each.message.split()[0] for each in findings] == [
        line.partition("=")[0] for line in text.splitlines()
    ]
    assert Cgroups(config(text)).check_config() == []


@pytest.mark.parametrize(
    ("lines", "allocated_mib", "expected_mib"),
    [
        ("ConstrainRAMSpace=yes", 100, (100, 100, None)),
        ("ConstrainRAMSpace=yes", 1, (1, 30, None)),
        ("ConstrainRAMSpace=yes AllowedRAMSpace=150", 100, (100, 150, None)),
        ("ConstrainRAMSpace=yes AllowedRAMSpace=50", 100, (50, 50, None)),
        ("ConstrainRAMSpace=yes MaxRAMPercent=80", 0, (800, 800, None)),
        ("ConstrainRAMSpace=yes ConstrainSwapSpace=yes AllowedSwapSpace=20", 100, (100, 100, 120)),
        ("ConstrainSwapSpace=yes AllowedRAMSpace=50 AllowedSwapSpace=20", 100, (100, 120, 120)),
        ("ConstrainSwapSpace=yes AllowedSwapSpace=100 MaxSwapPercent=60", 500, (500, 600, 600)),
    ],
)
def test_memory_limits(config, lines, allocated_mib, expected_mib):
    limits = read_settings(config(lines))[0].memory_limits(allocated_mib, node_mib=1000)
    assert tuple(size and size >> 20 for size in limits) == expected_mib
