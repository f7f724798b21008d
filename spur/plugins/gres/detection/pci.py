"""What sysfs and vendors say of any card."""

import re
from pathlib import Path

from spur.api import expand_numbers


def cpus_near(root: Path, address: str) -> tuple[int, ...]:
    """`address` is such as `0000:3b:00.0`."""
    file = root / "sys/bus/pci/devices" / address.lower() / "local_cpulist"
    text = file.read_text().strip() if file.exists() else ""
    return tuple(expand_numbers(text)) if text else ()


def type_of(model: str) -> str | None:
    """Without what `Gres=` cannot hold, such as the brackets in `Instinct MI200 (MCM) OAM`."""
    return "_".join(re.findall(r"[\w.+-]+", model.lower())) or None


def entries(folder: Path, driver: str) -> list[Path]:
    """Of a folder that the driver makes. Raises OSError."""
    if not folder.exists():
        raise OSError(f"the {driver} driver is not loaded: there is no {folder}")
    return sorted(folder.iterdir())
