"""What sysfs and vendors say of any card."""

from pathlib import Path

from spur.api import expand_numbers


def cpus_near(root: Path, address: str) -> tuple[int, ...]:
    """`address` is such as `0000:3b:00.0`."""
    file = root / "sys/bus/pci/devices" / address.lower() / "local_cpulist"
    text = file.read_text().strip() if file.exists() else ""
    return tuple(expand_numbers(text)) if text else ()


def type_of(model: str) -> str | None:
    return "_".join(model.lower().split()) or None
