"""The records that Lua scripts share, described from the very code that builds them."""

from collections.abc import Callable, Mapping

from spur.api import FieldGuide, JobView, NodeShare, Origin, User
from spur.lua.job_info import job_info, job_record
from spur.lua.script import Script

LACKING = "Spur lacks this feature"

_NIL_IN_BOTH = """
    batch_features burst_buffer container licenses mcs_label resv_name selinux_context
"""
_NIL_IN_INFO = """
    array_task_str burst_buffer_state cluster_features container_id cronspec dependency
    fed_origin_str fed_siblings_active_str fed_siblings_viable_str prefer runtime sched_nodes
"""
_NIL_IN_RECORD = """
    array_task_cnt curr_dependency orig_dependency origin_cluster original_sluid script
    spank_job_env
"""
_OPTIONAL_NUMBERS = ("min_mem_per_cpu", "min_mem_per_node", "core_spec", "thread_spec")
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "string[]"}
_FUNCTIONS = {
    "log": "fun(level_or_text: integer|string, text: string?)",
    "time_str2mins": "fun(text: string): number",
    "get_qos_priority": "fun(name: string): number?",
    **dict.fromkeys(("error", "user_msg"), "fun(text: string)"),
    **dict.fromkeys(("to_json", "to_yaml"), "fun(value: any): string"),
    **dict.fromkeys(("from_json", "from_yaml"), "fun(text: string): any"),
}
_BARE_JOB = JobView(
    id=1,
    sluid="s",
    name="job",
    partition="main",
    work_dir="/",
    priority=1,
    cpus_per_task=1,
    min_cpus=1,
    min_cpus_per_node=1,
    memory_per_cpu_mib=1,
    user=User(1, 1, "user"),
    origin=Origin("host"),
    state="RUNNING",
    submitted_at=0,
    eligible_at=0,
    node_list="n1",
    shares=(NodeShare("n1", 1, 1),),
)


def job_fields() -> dict[str, FieldGuide]:
    detail = {"gres_detail_str": FieldGuide("string[]?")}
    return described(job_info(_BARE_JOB, "cluster"), _NIL_IN_BOTH + _NIL_IN_INFO) | detail


def job_record_fields() -> dict[str, FieldGuide]:
    return described(job_record(_BARE_JOB), _NIL_IN_BOTH + _NIL_IN_RECORD)


def described(sample: Mapping[str, object], always_nil: str = "") -> dict[str, FieldGuide]:
    """What is None in the sample is optional, and a string unless it is a known number."""

    def kind(name: str, value: object) -> str:
        if name in _OPTIONAL_NUMBERS or (value is None and "mem_per" in name):
            return "number?"
        return "string?" if value is None else _TYPES[type(value)]

    fields = {name: FieldGuide(kind(name, value)) for name, value in sample.items()}
    return fields | dict.fromkeys(always_nil.split(), FieldGuide("string?", note=LACKING))


def slurm_fields(script: Script) -> dict[str, FieldGuide]:
    lua = script.runtime.globals()
    type_of: Callable[[object], bytes] = lua.type
    fields = {}
    for key, value in lua.slurm.items():
        name, kind = key.decode(), type_of(value).decode()
        if kind == "function":
            kind = _FUNCTIONS.get(name, "fun(format: string, ...: any)")
        fields[name] = FieldGuide("integer" if kind == "number" else kind, is_writable=True)
    return fields
