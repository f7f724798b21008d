"""Cgroups of a test's own, below those that the tests run in."""

import os
import secrets
from pathlib import Path

import pytest

from spur.plugins.task_cgroup import kernel

V1_CONTROLLERS = ("cpuset", "devices", "freezer", "memory")


class Sandbox:
    """Skips the test if this machine, or this user, cannot have such groups."""

    def __init__(self, version):
        own, name = kernel.own_groups("/sys/fs/cgroup"), f"spur-test-{secrets.token_hex(4)}"
        trees = V1_CONTROLLERS if version == "v1" else (kernel.UNIFIED,)
        if os.geteuid() or not all(os.access(own.get(tree, ""), os.W_OK) for tree in trees):
            pytest.skip(f"needs root and a cgroup {version} tree that can be written")
        self.version = version
        self.folders = {tree: Path(own[tree], name) for tree in trees}
        for folder in self.folders.values():
            folder.mkdir()
        if cpuset := self.folders.get("cpuset"):
            for file in ("cpuset.cpus", "cpuset.mems"):
                (cpuset / file).write_text((cpuset.parent / file).read_text())

    def offers(self, controller):
        if self.version == "v1":
            return True
        return controller in (self.folders[kernel.UNIFIED] / "cgroup.controllers").read_text()

    def command(self, line):
        """A shell line that runs `line` in here, or in the daemons' subgroup as systemd would."""
        homes = (next(folder.glob("spurd"), folder) for folder in self.folders.values())
        joins = "".join(f"echo $$ > {home}/cgroup.procs; " for home in homes)
        return f"{joins}exec {line}"

    def groups(self):
        """The jobs' and steps'."""
        found = (group for folder in self.folders.values() for group in folder.glob("spur.*/**"))
        return [group for group in found if group.is_dir()]

    def close(self):
        for folder in self.folders.values():
            kernel.destroy(str(folder))
