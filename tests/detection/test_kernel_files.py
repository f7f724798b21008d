"""AutoDetect from /proc and /sys, on trees laid out as the drivers lay them out."""

import sys
from pathlib import Path

import pytest

from spur.api import FoundDevice, parse_gres
from spur.daemons import node_report
from spur.node import hardware, survey
from spur.plugins.gres import detection
from spur.plugins.gres.detection import amd, nvidia

INFORMATION = """\
Model: \t\t NVIDIA A100-SXM4-40GB
IRQ:   \t\t 97
GPU UUID: \t {uuid}
Video BIOS: \t 92.00.19.00.10
Bus Type: \t PCIe
DMA Size: \t 47 bits
DMA Mask: \t 0x7fffffffffff
Bus Location: \t {address}
Device Minor: \t {minor}
GPU Excluded:\t {excluded}
"""
KFD = "sys/class/kfd/kfd/topology/nodes"
PCIE, XGMI = 2, 11


@pytest.fixture
def add_nvidia(put):
    def add(address, minor, uuid="GPU-????????-????", excluded="No", cpus="0-1"):
        text = INFORMATION.format(address=address, minor=minor, uuid=uuid, excluded=excluded)
        put(f"proc/driver/nvidia/gpus/{address}/information", text)
        put(f"sys/bus/pci/devices/{address}/local_cpulist", f"{cpus}\n")

    return add


@pytest.fixture
def two_amd_gpus(put):
    """Nodes 2 and 10, which sort the other way as text, after a CPU."""

    def properties(folder, **facts):
        put(f"{KFD}/{folder}/properties", "".join(f"{k} {v}\n" for k, v in facts.items()))

    properties(0, cpu_cores_count=64, simd_count=0, location_id=0, drm_render_minor=0)
    gpu = {"cpu_cores_count": 0, "simd_count": 416, "gfx_target_version": 90010}
    properties(2, **gpu, location_id=0xC100, domain=0, drm_render_minor=129, unique_id=0xABC)
    properties(10, **gpu, location_id=0x0308, domain=1, drm_render_minor=128, unique_id=0)
    for node, peer in ((2, 10), (10, 2)):
        properties(f"{node}/io_links/0", type=PCIE, node_from=node, node_to=0)
        properties(f"{node}/io_links/1", type=XGMI, node_from=node, node_to=peer)
    put("sys/bus/pci/devices/0000:c1:00.0/product_name", "Instinct MI200 (MCM), OAM\n")
    put("sys/bus/pci/devices/0001:03:01.0/local_cpulist", "2-3,6\n")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """AutoDetect looks at the tree, finds no NVML, and sees four cores of two threads."""
    monkeypatch.setattr(detection, "_ROOT", tmp_path)
    monkeypatch.setitem(sys.modules, "pynvml", None)
    monkeypatch.setattr(hardware, "core_numbers", lambda: {cpu: cpu % 4 for cpu in range(8)})


def test_nvidia_gpus_come_in_bus_order_whatever_their_minor_numbers(tmp_path, add_nvidia):
    add_nvidia("0000:b7:00.0", 0, cpus="")
    add_nvidia("0000:07:00.0", 1, uuid="GPU-aa", cpus="0-1,4")
    kind, flags = "nvidia_a100-sxm4-40gb", ("nvidia_gpu_env",)
    assert nvidia.gpus(tmp_path) == [
        FoundDevice(("/dev/nvidia1",), kind, cpus=(0, 1, 4), uuid="GPU-aa", flags=flags),
        FoundDevice(("/dev/nvidia0",), kind, flags=flags),
    ]


def test_a_gpu_that_the_driver_excludes_is_left_out(tmp_path, add_nvidia):
    add_nvidia("0000:07:00.0", 0, excluded="Yes")
    add_nvidia("0000:0f:00.0", 1)
    assert [gpu.files for gpu in nvidia.gpus(tmp_path)] == [("/dev/nvidia1",)]


def test_amd_gpus_come_in_the_order_of_the_topology(tmp_path, two_amd_gpus):
    flags, uuid = ("amd_gpu_env",), "GPU-0000000000000abc"
    assert amd.gpus(tmp_path) == [
        FoundDevice(
            ("/dev/dri/renderD129",),
            "instinct_mi200_mcm_oam",
            links=(-1, 1),
            uuid=uuid,
            flags=flags,
        ),
        FoundDevice(("/dev/dri/renderD128",), "gfx90a", cpus=(2, 3, 6), links=(1, -1), flags=flags),
    ]


def test_amd_gpus_that_a_container_may_not_read_are_left_out(tmp_path, two_amd_gpus, monkeypatch):
    def read_text(path, read=Path.read_text):
        if path.is_relative_to(tmp_path / KFD / "2"):
            raise PermissionError
        return read(path)

    monkeypatch.setattr(Path, "read_text", read_text)
    assert [(gpu.files, gpu.links) for gpu in amd.gpus(tmp_path)] == [
        (("/dev/dri/renderD128",), (-1,))
    ]


@pytest.mark.usefixtures("machine")
class TestOnAMachine:
    @pytest.mark.parametrize(
        ("method", "problem"),
        [
            ("nvidia", "the nvidia driver is not loaded"),
            ("amd", "the amdgpu driver is not loaded"),
            ("rsmi", "the amdgpu driver is not loaded"),
            ("nvml", "it needs `pip install 'spur-wlm[nvidia]'`, or AutoDetect=nvidia"),
            ("crystal_ball", "no plugin knows this method"),
        ],
    )
    def test_a_method_that_cannot_work_says_why(self, make_config, method, problem):
        found = survey.detect(make_config(), method)
        assert found.detected == ()
        assert found.problem.startswith(f"AutoDetect={method}: {problem}")

    def test_full_is_content_with_no_gpu(self, make_config):
        found = survey.detect(make_config(), "full")
        assert (found.detected, found.problem) == ((), "")

    def test_threads_are_counted_as_their_cores(self, make_config, add_nvidia):
        add_nvidia("0000:07:00.0", 0, cpus="2-3,6-7")
        assert [gpu.cores for gpu in survey.detect(make_config(), "full").detected] == [(2, 3)]

    def test_the_nodes_line_has_a_gres_that_slurm_conf_takes(self, two_amd_gpus):
        gres = next(node_report.hardware_lines()).partition(" Gres=")[2]
        assert [(each.type, each.count) for each in parse_gres(gres)] == [
            ("instinct_mi200_mcm_oam", 1),
            ("gfx90a", 1),
        ]
