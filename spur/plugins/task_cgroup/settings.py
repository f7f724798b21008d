"""cgroup.conf."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from spur.api import (
    Config,
    Key,
    LineReader,
    Report,
    Schema,
    Severity,
    choice,
    ignored,
    parse_count,
    parse_flag,
    unsafe,
)


class MemoryLimits(NamedTuple):
    """In bytes."""

    soft: int
    hard: int
    with_swap: int | None


class Settings(msgspec.Struct, frozen=True):
    version: str = "autodetect"
    mount_point: str = "/sys/fs/cgroup"
    constrains_cores: bool = False
    constrains_devices: bool = False
    constrains_ram: bool = False
    constrains_swap: bool = False
    allowed_ram_percent: float = 100
    allowed_swap_percent: float = 0
    max_ram_percent: float = 100
    max_swap_percent: float = 100
    min_ram_mib: int = 30
    swappiness: int | None = None

    @property
    def constraints(self) -> dict[str, str]:
        """The key that asks for each controller that is needed."""
        asked = (
            ("cpuset", "ConstrainCores", self.constrains_cores),
            ("devices", "ConstrainDevices", self.constrains_devices),
            ("memory", "ConstrainSwapSpace", self.constrains_swap),
            ("memory", "ConstrainRAMSpace", self.constrains_ram),
        )
        return {controller: key for controller, key, is_on in asked if is_on}

    def memory_limits(self, allocated_mib: int, node_mib: int) -> MemoryLimits:
        """A job that was allocated no memory may use as much as any job."""
        allocated = allocated_mib or node_mib
        percent = self.allowed_ram_percent if self.constrains_ram and allocated_mib else 100
        ram = min(allocated * percent, node_mib * self.max_ram_percent) / 100
        both = ram + allocated * self.allowed_swap_percent / 100
        ram = max(ram, self.min_ram_mib)
        both = max(ram, min(both, node_mib * self.max_swap_percent / 100))
        hard = ram if self.constrains_ram else both
        soft, hard, both = (int(mib * (1 << 20)) for mib in (min(allocated, hard), hard, both))
        return MemoryLimits(soft, hard, both if self.constrains_swap else None)


def _percent(most: int) -> Callable[[str], float]:
    def parse(text: str) -> float:
        number = text.removesuffix("%")
        if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{0,9})?", number) or float(number) > most:
            raise ValueError(f"expected a percentage from 0 to {most}, such as 99.5")
        return float(number)

    return parse


def _version(text: str) -> str:
    return choice("V1", "V2", "AUTODETECT", "DISABLED")(
        text.lower().removeprefix("cgroup/")
    ).lower()


def _folder(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError("expected an absolute path")
    return text


def _mib(text: str) -> int:
    return parse_count(text.upper().removesuffix("M"))


def _swappiness(text: str) -> int:
    return parse_count(text, most=100)


_SCHEMA = Schema(
    [
        Key("AllowedRAMSpace", "allowed_ram_percent", _percent(100_000)),
        Key("AllowedSwapSpace", "allowed_swap_percent", _percent(100_000)),
        Key("CgroupMountpoint", "mount_point", _folder),
        Key("CgroupPlugin", "version", _version),
        Key("ConstrainCores", "constrains_cores", parse_flag),
        Key("ConstrainDevices", "constrains_devices", parse_flag),
        Key("ConstrainRAMSpace", "constrains_ram", parse_flag),
        Key("ConstrainSwapSpace", "constrains_swap", parse_flag),
        Key("MaxRAMPercent", "max_ram_percent", _percent(100)),
        Key("MaxSwapPercent", "max_swap_percent", _percent(100)),
        Key("MemorySwappiness", "swappiness", _swappiness),
        Key("MinRAMSpace", "min_ram_mib", _mib),
    ],
    [
        ignored(
            "CgroupJobIdPaths CgroupSlice EnableControllers EnableExtraControllers IgnoreSystemd"
            " IgnoreSystemdOnFailure SystemdTimeout",
            "Spur works below the cgroup that spurd is started in",
        )._replace(harmless=("", "no")),
        ignored("SignalChildrenProcesses", "signals reach all of a step's processes")._replace(
            harmless=("yes",)
        ),
        ignored(
            "AllowedDevicesFile AllowedKmemSpace CgroupAutomount CgroupReleaseAgentDir"
            " MaxKmemPercent MinKmemSpace TaskAffinity",
            "Slurm has dropped this key",
        ),
        unsafe("ConstrainKmemSpace"),
    ],
)


def read_settings(config: Config) -> tuple[Settings, Report]:
    """With no file, all is as by default."""
    path, report = Path(config.beside("cgroup.conf")), Report()
    if not path.exists() and not path.is_symlink():
        return Settings(), report
    pairs = [pair for line in LineReader(path, _SCHEMA.spellings, report) for pair in line]
    for pair in pairs:
        # Whatever was meant, running without it would drop a limit.
        if pair.name.startswith("constrain") and pair.name not in _SCHEMA.spellings:
            known = "ConstrainCores, ConstrainDevices, ConstrainRAMSpace or ConstrainSwapSpace"
            report.add(Severity.UNSAFE, pair, f"{pair.key[:64]} is no constraint", f"write {known}")
    return Settings(**dict(_SCHEMA.fields(pairs, report))), report
