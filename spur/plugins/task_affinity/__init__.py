"""task/affinity, and `--cpu-bind`. docs/containment.md is the manual."""

import os
from collections.abc import Mapping

from spur.api import Claim, ContainedStep, Container, Plugin, hookimpl
from spur.plugins.task_affinity.masks import LISTED, Masks, mask_text

_UNITS = ("threads", "cores", "sockets", "ldoms")


class Affinity(Plugin):
    @hookimpl
    def contain_step(self, step: ContainedStep) -> Container | None:
        binds_by_default = "task/affinity" in self.config.task_plugins
        if step.claim and (binds_by_default or step.claim.cpu_bind):
            return Binding(step, step.claim, binds_by_default)
        return None


class Binding(Container):
    def __init__(self, step: ContainedStep, claim: Claim, binds_by_default: bool) -> None:
        self._step, masks = step, Masks(step, claim)
        head, _, items = claim.cpu_bind.partition(":")
        words = head.split(",")
        self._is_verbose = "verbose" in words
        kind = next((word for word in words if word not in ("", "quiet", "verbose")), None)
        self._label = f"cpu-bind-{kind}=" if kind in _UNITS else "cpu-bind="
        if kind is None and not binds_by_default:
            kind = "none"
        elif kind is None and not step.is_batch:
            kind = masks.automatic()
        self._masks = [] if kind == "none" else masks.of_kind(kind, items)
        if kind in LISTED:
            self._type, self._list = f"{kind}:", items
        elif kind in ("none", "rank", "rank_ldom"):
            self._type, self._list = kind, ""
        else:
            self._type, self._list = "mask_cpu:", ",".join(map(mask_text, self._masks))

    def variables(self, rank: int) -> Mapping[str, str | None]:
        if self._step.is_batch:
            return {}
        verbosity = "verbose" if self._is_verbose else "quiet"
        return {
            "SLURM_CPU_BIND": f"{verbosity},{self._type}{self._list}",
            "SLURM_CPU_BIND_LIST": self._list,
            "SLURM_CPU_BIND_TYPE": self._type,
            "SLURM_CPU_BIND_VERBOSE": verbosity,
        }

    def enter(self, rank: int) -> None:
        local_id = self._step.ranks.index(rank)
        if self._masks:
            os.sched_setaffinity(0, self._masks[local_id])
        if self._is_verbose:
            how = self._type.partition("_")[0].upper()
            line = (
                f"{self._label}{how:4} - {self._step.node.name}, task {rank:2} {local_id:2}"
                f" [{os.getpid()}]: mask {mask_text(os.sched_getaffinity(0)).lower()}"
            )
            os.write(2, f"{line}{' set' * bool(self._masks)}\n".encode())
