"""job_submit.lua's functions and records, described from the tables that serve them."""

from spur.api import FieldGuide, FunctionGuide, PartitionView, ScriptGuide
from spur.lua import guide
from spur.lua.script import Script
from spur.plugins.job_submit_lua.fields import ADVISORY, BINDING, FIELDS, Field
from spur.plugins.job_submit_lua.part_list import partition_fields

_NIL_IN_DESC = "assoc_comment assoc_qos default_account default_qos req_context spank_job_env"
_NIL_IN_PARTITION = """
    allow_accounts allow_alloc_nodes allow_groups allow_qos alternate billing_weights_str
    deny_accounts deny_qos max_mem_per_cpu qos
"""
_TYPES = {str: "string?", float: "number", bool: "boolean", dict: "table<integer, string>?"}
_NIL_IF_UNSET = ("core_spec", "thread_spec", "min_mem_per_cpu", "min_mem_per_node")
_PARTITION = PartitionView("p", "UP", True, False, "n1", 1, 1, 0, None, None, None, None, None, 1)


def describe_script(script: Script) -> ScriptGuide:
    desc, parts = ("job_desc", "JobDesc"), ("part_list", "table<string, Partition>")
    submit = desc, parts, ("submit_uid", "number")
    modify = desc, ("job_rec", "JobRecord"), parts, ("modify_uid", "number")
    functions = {
        "slurm_job_submit": FunctionGuide("job_submit", submit, "integer"),
        "slurm_job_modify": FunctionGuide("job_modify", modify, "integer"),
    }
    records = {
        "JobDesc": _desc_fields(),
        "JobRecord": guide.job_record_fields(),
        "Partition": guide.described(partition_fields(_PARTITION), _NIL_IN_PARTITION),
        "slurm": guide.slurm_fields(script),
    }
    del records["slurm"]["jobs"]
    return ScriptGuide(functions, records)


def _desc_fields() -> dict[str, FieldGuide]:
    def kind(name: str, field: Field) -> str:
        return "number?" if name in _NIL_IF_UNSET else _TYPES[field.kind]

    refused, dropped = (
        f"{guide.LACKING}: setting it {how}" for how in ("is an error", "does nothing")
    )
    return {
        **guide.described({"user_id": 0.0, "group_id": 0.0, "user_name": ""}, _NIL_IN_DESC),
        **{name: FieldGuide(kind(name, f), bool(f.write)) for name, f in FIELDS.items()},
        **{name: FieldGuide(kind(name, f), note=refused) for name, f in BINDING.items()},
        **{name: FieldGuide(kind(name, f), note=dropped) for name, f in ADVISORY.items()},
        "environment": FieldGuide("table<string, string?>"),
    }
