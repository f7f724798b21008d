"""AutoDetect=nvml, through NVIDIA's own binding and a compiled stand-in for the library."""

import ctypes
import subprocess
from contextlib import closing
from pathlib import Path

import pynvml
import pytest

from spur.plugins.gres.detection import nvml
from tests.live.site import Site

SOURCE = Path(__file__).with_name("libnvidia-ml.c")


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(*options):
        library = tmp_path / "libnvidia-ml.so.1"
        subprocess.run(["cc", "-shared", "-fPIC", *options, "-o", library, SOURCE], check=True)
        monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(library))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})

    return install


@pytest.mark.parametrize("driver", ["-DNEW", "-DOLD"])
def test_gpus_come_in_bus_order_with_their_active_links(tmp_path, install, put, driver):
    install(driver)
    put("sys/bus/pci/devices/0000:b7:00.0/local_cpulist", "2-3\n")
    found = nvml.gpus(tmp_path)
    assert [(gpu.files, gpu.uuid, gpu.links, gpu.cpus) for gpu in found] == [
        (("/dev/nvidia1",), "GPU-07", (-1, 0, 2), ()),
        (("/dev/nvidia2",), "GPU-0f", (0, -1, 0), ()),
        (("/dev/nvidia0",), "GPU-b7", (2, 0, -1), (2, 3)),
    ]
    assert {(gpu.type, gpu.flags) for gpu in found} == {("nvidia_a100", ("nvidia_gpu_env",))}


def test_a_split_gpu_gives_its_instances_and_all_go_by_uuid(tmp_path, install, put):
    install("-DMIG")
    for folder, minor in {"gi1": 12, "gi1/ci0": 13, "gi5": 48, "gi5/ci0": 49}.items():
        access = f"DeviceFileMinor: {minor}\nDeviceFileMode: 292\nDeviceFileModify: 1\n"
        put(f"proc/driver/nvidia/capabilities/gpu2/mig/{folder}/access", access)
    found, cap = nvml.gpus(tmp_path), "/dev/nvidia-caps/nvidia-cap"
    assert [(gpu.uuid, gpu.type, gpu.files) for gpu in found] == [
        ("GPU-07", "nvidia_a100", ("/dev/nvidia1",)),
        ("MIG-1", "nvidia_a100_mig_1g.5gb", ("/dev/nvidia2", f"{cap}12", f"{cap}13")),
        ("MIG-5", "nvidia_a100_mig_1g.5gb", ("/dev/nvidia2", f"{cap}48", f"{cap}49")),
        ("GPU-b7", "nvidia_a100", ("/dev/nvidia0",)),
    ]
    assert {(gpu.flags, gpu.links) for gpu in found} == {(("nvidia_gpu_env", "env_uuid"), ())}


def test_the_librarys_errors_are_passed_on_in_words(tmp_path, install):
    install("-DLOST")
    with pytest.raises(OSError, match="NVML: GPU is lost"):
        nvml.gpus(tmp_path)


def test_a_node_is_described_and_spur_up_deals_out_its_gpus(tmp_path, install):
    install()
    with closing(Site(tmp_path)) as site:
        site.environment["LD_LIBRARY_PATH"] = str(tmp_path)
        assert site.sh("slurmd -C").splitlines()[0].endswith(" Gres=gpu:nvidia_a100:3")
        plain = "env -u SLURM_CONF"
        try:
            site.sh(f"{plain} spur up --nodes 2")
            show = "sh -c 'echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $ROCR_VISIBLE_DEVICES'"
            assert site.sh(f"{plain} srun -N2 --gpus=3 {show} | sort") == "n1 0,2\nn2 1"
        finally:
            site.sh(f"{plain} spur down")
