"""What can go wrong, by whose fault it is."""

import enum
import os
from typing import Self


class ErrorCode(enum.IntEnum):
    """Slurm's error numbers and their texts, which scripts match."""

    text: str

    def __new__(cls, number: int, text: str = "") -> Self:
        code = int.__new__(cls, number)
        code._value_, code.text = number, text
        return code

    UNSPECIFIED = -1, "Unspecified error"
    BUSY = 11, "Resource temporarily unavailable"
    NO_SPACE = 28, "No space left on device"
    AUTHENTICATION = 1007, "Protocol authentication error"
    NO_CONTROLLER = 1800, "Unable to contact slurm controller (connect failure)"
    INVALID_PARTITION = 2000, "Invalid partition name specified"
    NO_DEFAULT_PARTITION = 2001, "No partition specified or system default partition"
    ACCESS_DENIED = 2002, "Access/permission denied"
    GROUP_NOT_ALLOWED = 2003, "User's group not permitted to use this partition"
    TOO_MANY_CPUS = 2005, "More processors requested than permitted"
    INVALID_NODE_COUNT = 2006, "Node count specification invalid"
    TOO_MANY_JOBS = 2007, "MaxJobCount limit reached"
    NO_SIZE = 2008, "Job size specification needs to be provided"
    NO_SCRIPT = 2009, "Job script not specified"
    INVALID_USER = 2010, "Invalid user id"
    TOO_LONG = 2012, "Pathname of a file, directory or other parameter too long"
    NO_SUCH_NODES = 2014, "Requested node configuration is not available"
    NO_SUCH_PARTITION_NOW = 2015, "Requested partition configuration not available now"
    NODES_BUSY = 2016, "Requested nodes are busy"
    INVALID_JOB = 2017, "Invalid job id specified"
    INVALID_NODE = 2018, "Invalid node name specified"
    TRY_AGAIN = 2020, "Job can not be altered now, try again later"
    ALREADY_DONE = 2021, "Job/step already completing or completed"
    INTERCONNECT = 2022, "Error configuring interconnect"
    JOB_PENDING = 2024, "Job is pending execution"
    INVALID_TASK_COUNT = 2025, "Task count specification invalid"
    INVALID_NODE_STATE = 2028, "Invalid node state transition"
    INVALID_FEATURE = 2029, "Invalid feature specification"
    NOT_SUPPORTED = 2036, "Requested operation not supported on this system"
    DISABLED = 2037, "Requested operation is presently disabled"
    DEPENDENCY = 2038, "Job dependency problem"
    BATCH_ONLY = 2039, "Only batch jobs are accepted or processed"
    INVALID_TASK_MEMORY = 2044, "Memory required by task is not available"
    INVALID_ACCOUNT = 2045, "Invalid account or account/partition combination specified"
    INVALID_LICENSES = 2048, "Invalid license specification"
    POLICY = (
        2050,
        "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)",
    )
    INVALID_TIME_LIMIT = 2051, "Requested time limit is invalid (missing or exceeds some limit)"
    RESERVATION_DENIED = 2052, "Access denied to requested reservation"
    INVALID_RESERVATION = 2053, "Requested reservation is invalid"
    INVALID_TIME = 2054, "Invalid time specified"
    INVALID_WCKEY = 2057, "Invalid wckey specification"
    INVALID_QOS = 2066, "Invalid qos specification"
    PARTITION_UNAVAILABLE = 2070, "Required partition not available (inactive or drain)"
    CIRCULAR_DEPENDENCY = 2071, "Circular job dependency"
    INVALID_GRES = 2072, "Invalid generic resource (gres) specification"
    NOT_PENDING = 2073, "Job is no longer pending execution"
    TOO_MANY_STEPS = 2076, "Step limit reached for this job"
    JOB_SUSPENDED = 2077, "Job is current suspended, requested operation disabled"
    INVALID_ARRAY = 2081, "Invalid job array specification"
    JOB_FINISHED = 2084, "Job has already finished"
    NOT_RUNNING = 2085, "Job is not running"
    NOT_SUSPENDED = 2087, "Job is not suspended"
    INTERNAL = 2090, "Slurm internal error, contact system administrator"
    INVALID_NICE = 2123, "Invalid --nice value"
    INVALID_EXTERNAL_JOB = 2189, "Invalid configuration for external job"
    NO_TOKEN = 6009, "Unable to generate token"
    LUA_ERROR = 7405, "Lua function execution failed due to runtime error"
    NO_TIME_LIMIT = 8000, "Time limit specification required, but not provided"


_TEXTS = {code.value: code.text for code in ErrorCode}


def error_text(code: int) -> str:
    """A site's script may refuse with any number."""
    return _TEXTS.get(code) or os.strerror(code)


class Refusal(Exception):
    """The request is at fault, and nothing has changed. `detail` names the cause."""

    def __init__(self, code: int, detail: str = "") -> None:
        super().__init__(error_text(code))
        self.code, self.detail = code, detail


class PluginFault(Exception):
    """A plugin raised or gave an answer that cannot be right. Only that operation fails."""

    def __init__(self, plugin: str, hook: str, message: str) -> None:
        super().__init__(f"{plugin}: {hook}: {message}")


class Unreachable(Exception):
    """No answer came from the controller. If the call `was_sent`, it may have taken effect."""

    def __init__(self, cause: str, *, was_sent: bool) -> None:
        super().__init__(cause)
        self.was_sent = was_sent


class CannotRun(Exception):
    """The daemon must not start or go on. The message says why, and the way out."""
