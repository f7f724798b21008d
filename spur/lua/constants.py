"""The numbers in the `slurm` table, but for those in error_numbers.lua."""

from spur.api import UNLIMITED

NO_VAL16, NO_VAL, NO_VAL64 = 0xFFFE, UNLIMITED - 1, float(2**64 - 2)
NICE_OFFSET, MEM_PER_CPU = 1 << 31, float(1 << 63)

MAIL_BITS = {
    "BEGIN": 1,
    "END": 2,
    "FAIL": 4,
    "REQUEUE": 8,
    "TIME_LIMIT": 16,
    "TIME_LIMIT_90": 32,
    "TIME_LIMIT_80": 64,
    "TIME_LIMIT_50": 128,
    "ARRAY_TASKS": 512,
    "INVALID_DEPEND": 1024,
}
_FLAG_BITS = {
    "KILL_INV_DEP": 0,
    "NO_KILL_INV_DEP": 1,
    "GRES_ENFORCE_BIND": 4,
    "SPREAD_JOB": 8,
    "USE_MIN_NODES": 9,
    "GRES_DISABLE_BIND": 19,
    "GRES_ONE_TASK_PER_SHARING": 38,
    "GRES_MULT_TASKS_PER_SHARING": 39,
    "GRES_ALLOW_TASK_SHARING": 40,
    "STEPMGR_ENABLED": 41,
    "SPREAD_SEGMENTS": 43,
    "CONSOLIDATE_SEGMENTS": 44,
    "EXPEDITED_REQUEUE": 45,
}
BIT_FLAGS = {name: 1 << bit for name, bit in _FLAG_BITS.items()}
_MAIL_NAMES = ("BEGIN", "END", "FAIL", "REQUEUE", "TIME100", "TIME890", "TIME80", "TIME50")

NUMBERS: dict[str, float] = {
    "SUCCESS": 0,
    "SLURM_SUCCESS": 0,
    "ERROR": -1,
    "SLURM_ERROR": -1,
    "FAILURE": -1,
    "EAGAIN": 11,
    "NO_VAL8": 0xFE,
    "NO_VAL16": NO_VAL16,
    "NO_VAL": NO_VAL,
    "NO_VAL64": NO_VAL64,
    "INFINITE": UNLIMITED,
    "INFINITE64": float(2**64 - 1),
    "MEM_PER_CPU": MEM_PER_CPU,
    "NICE_OFFSET": NICE_OFFSET,
    "SHARED_FORCE": 0x8000,
    "ALLOC_SID_ADMIN_HOLD": 1,
    "ALLOC_SID_USER_HOLD": 2,
    "MAIL_JOB_STAGE_OUT": 256,
    "MAIL_INVALID_DEPEND": 1024,
    **{f"MAIL_JOB_{name}": 1 << bit for bit, name in enumerate(_MAIL_NAMES)},
    **{f"JOB_SHARED_{name}": n for n, name in enumerate(("NONE", "OK", "USER", "MCS"))},
    **BIT_FLAGS,
}


def mail_type(events: tuple[str, ...] | None) -> int:
    return sum({MAIL_BITS[event] for event in events or ()})
