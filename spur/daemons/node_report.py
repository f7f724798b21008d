"""`spurd -C` and `spurd -G`: what this node has, for the administrator who describes it."""

import socket
from collections import Counter
from collections.abc import Iterator

from spur.conf import hostlist
from spur.conf.model import Config, NodeConfig
from spur.host.devices import Device, Survey, members
from spur.host.errors import CannotRun, PluginFault
from spur.host.hooks import Hooks
from spur.host.plugins import load_plugins
from spur.node import hardware, survey


def hardware_lines() -> Iterator[str]:
    layout, found = hardware.layout(), survey.detect(Config("/slurm.conf"), "full").detected or ()
    kinds = Counter(":".join(filter(None, (each.name, each.type))) for each in found)
    gres = ",".join(f"{kind}:{count}" for kind, count in kinds.items())
    yield (
        f"NodeName={socket.gethostname().partition('.')[0]} CPUs={layout.cpus} Boards=1"
        f" SocketsPerBoard={layout.sockets} CoresPerSocket={layout.cores_per_socket}"
        f" ThreadsPerCore={layout.threads_per_core} RealMemory={hardware.memory_mib()}"
    ) + f" Gres={gres}" * bool(gres)
    days, seconds = divmod(int(hardware.uptime_s()), 86400)
    yield f"UpTime={days}-{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def gres_lines(config: Config, node: NodeConfig) -> Iterator[str]:
    """Raises CannotRun, after the last line, if the node would be drained."""
    method = survey.method_of(config, node.name)
    found = survey.detect(config, method) if method else Survey()
    found = survey.with_files_checked(found, config.gres_records.get(node.name, ()))
    try:
        hooks = Hooks(load_plugins(config, (*config.extra_plugins, "gres")))
        devices = hooks.node_devices(node, found)
    except PluginFault as fault:
        raise CannotRun(str(fault)) from fault
    numbers: Counter[str] = Counter()
    for device in devices:
        if not device.is_missing:
            yield _line(device, numbers[device.name], node)
        numbers[device.name] += 1
    if problems := dict.fromkeys(filter(None, (*(d.problem for d in devices), found.problem))):
        absent = [f"can't stat gres.conf file {file}" for file in found.absent_files]
        raise CannotRun("; ".join((*problems, *absent)))


def _line(device: Device, index: int, node: NodeConfig) -> str:
    size = node.cores_per_socket
    cores = (s * size + core for s in members(device.sockets) for core in range(size))
    facts = {
        "Name": device.name,
        "Type": device.type or "(null)",
        "Count": device.capacity or 1,
        "Index": str(index) * bool(device.files),
        "File": ",".join(device.files),
        "Cores": hostlist.compress_numbers(cores),
        "Links": ",".join(str(-1 if at == index else n) for at, n in enumerate(device.links))
        or "(null)",
        "UniqueId": device.uuid,
        "Flags": ",".join(device.flags),
    }
    return "Gres " + " ".join(f"{key}={value}" for key, value in facts.items() if value)
