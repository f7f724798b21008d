"""A partition under Slurm's field names."""

from spur.api import UNLIMITED, PartitionView
from spur.lua.constants import NO_VAL
from spur.lua.job_info import as_floats

_STATES = {"INACTIVE": 0, "DOWN": 1, "DRAIN": 2, "UP": 3}


def partition_fields(partition: PartitionView) -> dict[str, object]:
    per_cpu_mib, per_node_mib = (
        partition.default_memory_per_cpu_mib,
        partition.default_memory_per_node_mib,
    )
    return as_floats(
        {
            "def_mem_per_cpu": per_cpu_mib,
            "def_mem_per_node": None if per_cpu_mib else per_node_mib or 0,
            "default_time": partition.default_time_min or NO_VAL,
            "flag_default": int(partition.is_default),
            "flags": partition.is_default + 2 * partition.is_hidden,
            "max_cpus_per_node": UNLIMITED,
            "max_cpus_per_socket": UNLIMITED,
            "max_mem_per_node": 0,
            "max_nodes": partition.max_nodes or UNLIMITED,
            "max_nodes_orig": partition.max_nodes or UNLIMITED,
            "max_oversubscribe": 1,
            "max_share": 1,
            "max_time": partition.max_time_min or UNLIMITED,
            "min_nodes": partition.min_nodes,
            "min_nodes_orig": partition.min_nodes,
            "name": partition.name,
            "nodes": partition.node_list,
            "priority_job_factor": 1,
            "priority_tier": partition.priority_tier,
            "state_up": _STATES[partition.state],
            "total_cpus": partition.cpus,
            "total_nodes": partition.node_count,
        }
    )
