"""task/cgroup and proctrack/cgroup. docs/containment.md is the manual."""

import os
from collections.abc import Collection
from functools import cache

from spur.api import (
    CannotContain,
    Claim,
    ContainedNode,
    ContainedStep,
    Container,
    Plugin,
    Severity,
    hookimpl,
)
from spur.plugins.task_cgroup import layout
from spur.plugins.task_cgroup.device_filter import device_numbers
from spur.plugins.task_cgroup.groups import StepGroups
from spur.plugins.task_cgroup.layout import TRACKING, Layout
from spur.plugins.task_cgroup.settings import Settings, read_settings

_layout_of = cache(layout.load)


class Cgroups(Plugin):
    @hookimpl
    def check_config(self) -> list[str]:
        findings = read_settings(self.config)[1].findings
        return [str(each) for each in findings if each.severity is not Severity.NOTICE]

    @hookimpl
    def prepare_containment(self, node: ContainedNode) -> None:
        settings = self._settings()
        constraints = settings.constraints
        if constraints and "task/cgroup" not in self.config.task_plugins:
            keys, constraints = ", ".join(constraints.values()), {}
            self.log.warning("%s in cgroup.conf is not honoured: add TaskPlugin=task/cgroup", keys)
        if "devices" in constraints:
            self._check_device_files(node)
        try:
            chosen = self._tried(node, settings, list(constraints))
        except (CannotContain, OSError) as error:
            keys = ", ".join(constraints.values())
            raise CannotContain(f"cannot enforce {keys} of cgroup.conf: {error}") from error
        if self.config.tracks_by_cgroup:
            try:
                chosen = self._tried(node, settings, [TRACKING, *constraints])
            except (CannotContain, OSError) as error:
                self.log.warning("tracking processes as their subreaper, not by cgroup: %s", error)
        has_swappiness = "memory" in constraints and settings.constrains_swap and not chosen.is_v2
        if settings.swappiness is not None and not has_swappiness:
            self.log.warning("MemorySwappiness is not honoured: it needs ConstrainSwapSpace and v1")
        for base in dict.fromkeys(chosen.bases.values()):
            self.log.info("steps get v%d cgroups in %s", 1 + chosen.is_v2, base)
        layout.save(node, chosen)

    @hookimpl
    def clear_containment(self, node: ContainedNode, running: Collection[tuple[int, int]]) -> None:
        for failure in layout.sweep(node, running):
            self.log.error("cannot remove a step's cgroup: %s", failure)

    @hookimpl
    def contain_step(self, step: ContainedStep) -> Container | None:
        if not (chosen := _layout_of(step.node)).bases:
            return None
        if step.claim is None and chosen.bases.keys() - {TRACKING}:
            raise CannotContain(
                "this node has task/cgroup, and the controller's slurm.conf has not"
            )
        return StepGroups(chosen, step)

    def _settings(self) -> Settings:
        settings, report = read_settings(self.config)
        if problems := self.check_config():
            raise CannotContain("; ".join(problems[:10]))
        for finding in report.findings:
            self.log.info("%s", finding)
        return settings

    def _check_device_files(self, node: ContainedNode) -> None:
        for record in self.config.gres_records.get(node.name, ()):
            for file in record.files:
                if os.path.exists(file) and not device_numbers([file]):
                    raise CannotContain(f"cannot enforce ConstrainDevices: {file} is not a device")

    def _tried(self, node: ContainedNode, settings: Settings, controllers: list[str]) -> Layout:
        """Only making a step's groups shows that they can be made."""
        chosen = layout.plan(node, settings, controllers)
        claim = Claim(b"\1", b"\1", 1, 1, 1, device_files=(os.devnull,))
        cpu_map = ((min(os.sched_getaffinity(0)),),)
        # A step id of its own, in case a daemon was killed at this very point.
        trial = ContainedStep(node, 0, 0, os.getpid(), False, (0,), claim, cpu_map)
        StepGroups(chosen, trial).release()
        return chosen
