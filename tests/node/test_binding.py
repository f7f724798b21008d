import os

import pytest

from spur.conf.model import Config
from spur.host.containment import CannotContain, Claim, ContainedNode, ContainedStep
from spur.node import hardware
from spur.plugins.task_affinity import Affinity, masks

# Two sockets of two cores of two threads, numbered as Linux does: all first threads come first.
MACHINE = {0: [(0, 4), (1, 5)], 1: [(2, 6), (3, 7)]}


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.setattr(hardware, "usable_cores", lambda: MACHINE)
    monkeypatch.setattr(hardware, "cpu_map", hardware.cpu_map.__wrapped__)
    domains = {0: frozenset({0, 1, 4, 5}), 1: frozenset({2, 3, 6, 7})}
    monkeypatch.setattr(masks, "numa_nodes", lambda: domains)


def bound(monkeypatch, text, tasks, cpus=0xFF, plugins=("task/affinity",), **more):
    """Each task's CPUs, as digits."""
    claim = Claim(b"\xff", bytes([cpus]), 2, 2, 2, cpu_bind=text, **more)
    cpu_map = hardware.cpu_map(hardware.Layout(2, 2, 2))
    node, ranks = ContainedNode("n1", "", 1), tuple(range(10, 10 + tasks))
    step = ContainedStep(node, 1, 1, 0, False, ranks, claim, cpu_map)
    binding, found = Affinity(Config("", task_plugins=plugins)).contain_step(step), []
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, mask: found.append(sorted(mask)))
    for rank in ranks:
        binding.enter(rank)
    return " ".join("".join(map(str, mask)) for mask in found)


@pytest.mark.parametrize(
    ("text", "tasks", "more", "expected"),
    [
        ("", 8, {}, "0 2 4 6 1 3 5 7"),
        ("", 4, {}, "04 26 15 37"),
        ("", 2, {}, "0145 2367"),
        ("", 3, {}, "01234567 01234567 01234567"),
        ("", 2, {"cpus_per_task": 2}, "0145 2367"),
        ("", 1, {"cpus": 0x0C, "cpus_per_task": 2}, "15"),
        ("none", 2, {}, ""),
        ("cores", 3, {"over_sockets": "block"}, "04 15 26"),
        ("cores", 2, {"over_sockets": "fcyclic", "cpus_per_task": 2}, "0246 1357"),
        ("cores", 3, {"cpus": 0x03}, "04 04 04"),
        ("threads", 3, {"cpus": 0x30}, "2 6 2"),
        ("sockets", 3, {"cpus": 0x3F}, "0145 26 0145"),
        ("ldoms", 2, {}, "0145 2367"),
        ("rank", 3, {}, "0 4 1"),
        ("rank_ldom", 3, {}, "0145 2367 0145"),
        ("map_cpu:7,0", 3, {}, "7 0 7"),
        ("mask_cpu:0x3,c", 2, {}, "01 23"),
        ("map_ldom:1", 1, {}, "2367"),
        ("mask_ldom:0x3", 1, {"cpus": 0x33}, "0246"),
        ("cores", 2, {"plugins": ()}, "04 26"),
        ("quiet", 4, {"plugins": ()}, ""),
    ],
)
def test_masks(monkeypatch, text, tasks, more, expected):
    assert bound(monkeypatch, text, tasks, **more) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("map_cpu:1", "outside of job step allocation, allocated CPUs are: 0x11"),
        ("mask_cpu:0x13", "outside of job step allocation"),
        ("mask_cpu:0", "outside of job step allocation"),
        ("mask_cpu:-1", "outside of job step allocation"),
        ("map_ldom:1", "outside of job step allocation"),
        ("map_cpu:x", "'x' is not a number"),
        ("boards", "not a known binding"),
    ],
)
def test_refusals(monkeypatch, text, message):
    with pytest.raises(CannotContain, match=message):
        bound(monkeypatch, text, 1, cpus=0x03)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((2, 2, 2), "0 4 1 5 2 6 3 7"),
        ((2, 2, 1), "04 15 26 37"),
        ((2, 1, 1), "04 26"),
        ((1, 3, 1), "04 15 26"),
        ((8, 1, 1), "0 4 1 5 2 6 3 7"),
        ((1, 10, 1), "0 4 1 5 2 6 3 7 0 4"),
    ],
)
def test_a_nodes_cpus_are_found_on_the_machine_whatever_shape_it_is_given(shape, expected):
    cpu_map = hardware.cpu_map(hardware.Layout(*shape))
    assert " ".join("".join(map(str, cpus)) for cpus in cpu_map) == expected
