"""What a step may use of a node, for the plugins that hold it to that."""

from collections.abc import Iterable

from spur.conf.model import NodeConfig
from spur.host.containment import Claim
from spur.host.core.world import World
from spur.host.devices import Device, chosen_of, members
from spur.host.placement import Share
from spur.host.records import BATCH_STEP, Job, Part, Step


def cpu_set(share: Share, node: NodeConfig) -> int:
    """Those that count as the job's CPUs, which may be only some threads of each core."""
    cores, size = share.core_set, node.cpus_per_core
    if size == 1:
        return cores
    threads = (1 << -(-share.cpus // cores.bit_count())) - 1
    return sum([threads << core * size for core in members(cores)])


def as_bytes(bits: int) -> bytes:
    return bits.to_bytes(-(-bits.bit_length() // 8), "little")


def claim_of(world: World, job: Job, step: Step, part: Part, share: Share) -> Claim:
    node, asked = world.state.nodes[part.node], step.spec.resources
    config, job_cpus = node.config, as_bytes(cpu_set(share, node.config))
    held = [node.devices[index] for index in chosen_of(part.devices, part.amounts)]
    return Claim(
        job_cpus,
        part.cpu_ids or job_cpus,
        config.sockets,
        config.cores_per_socket,
        config.cpus_per_core,
        cpus_per_task=part.cpus if step.id == BATCH_STEP else asked.cpus_per_task or 1,
        job_memory_mib=share.memory_mib,
        step_memory_mib=part.memory_mib or share.memory_mib,
        device_files=_files_of(node.devices),
        step_files=_files_of(held),
        cpu_bind=step.spec.cpu_bind,
        over_sockets=asked.distribution.over_sockets,
    )


def _files_of(devices: Iterable[Device]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(file for device in devices for file in device.files))
