"""All that a plugin may import from Spur. docs/plugins.md is the guide."""

from spur.conf.gres import ENVIRONMENT_FLAGS, SLICE_NAMES, gres_totals, parse_gres
from spur.conf.hostlist import compress_numbers, expand_numbers
from spur.conf.hostlist import expand as expand_hosts
from spur.conf.lines import LineReader, Pair, Report
from spur.conf.model import Config, GresCount, GresRecord, NodeConfig, PartitionConfig, Severity
from spur.conf.schema import Key, Schema, Unsupported, choice, ignored, unsafe
from spur.conf.text import printable
from spur.conf.units import (
    UNLIMITED,
    format_duration,
    format_mib,
    parse_count,
    parse_flag,
    parse_minutes,
)
from spur.host.containment import (
    CannotContain,
    Claim,
    ContainedNode,
    ContainedStep,
    Container,
)
from spur.host.devices import (
    Binding,
    Chosen,
    Device,
    DeviceDemand,
    FoundDevice,
    Survey,
    members,
    reserved_on_sockets,
)
from spur.host.errors import ErrorCode, Refusal
from spur.host.guide import FieldGuide, FunctionGuide, ScriptGuide
from spur.host.history import History, HistoryQuery, RunRecord, StepRecord
from spur.host.hook_calls import VERBOSE, ActionFailed, ScriptError, TryAgain, UnusableResult
from spur.host.hookspecs import SPECS as HOOK_SPECS
from spur.host.hookspecs import hookimpl
from spur.host.mpi import MpiServer, MpiStep
from spur.host.node_messages import Consumption
from spur.host.placement import ClusterView, Demand, Share, Usage
from spur.host.plugins import NOT_THERE, Plugin
from spur.host.scheduling import (
    Forecast,
    Holding,
    News,
    Placement,
    Rank,
    Scheduling,
    Sketch,
    WaitingJob,
    Work,
)
from spur.host.specs import MAIL_EVENTS, Resources, User
from spur.host.store import Store, StoreError, StoreFull
from spur.host.views import JobRequest, JobView, NodeShare, Origin, PartitionView, StepView
from spur.process.programs import ProgramFailed, interpreter_problem, run_program

__all__ = [
    "ENVIRONMENT_FLAGS",
    "HOOK_SPECS",
    "MAIL_EVENTS",
    "NOT_THERE",
    "SLICE_NAMES",
    "UNLIMITED",
    "VERBOSE",
    "ActionFailed",
    "Binding",
    "CannotContain",
    "Chosen",
    "Claim",
    "ClusterView",
    "Config",
    "Consumption",
    "ContainedNode",
    "ContainedStep",
    "Container",
    "Demand",
    "Device",
    "DeviceDemand",
    "ErrorCode",
    "FieldGuide",
    "Forecast",
    "FoundDevice",
    "FunctionGuide",
    "GresCount",
    "GresRecord",
    "History",
    "HistoryQuery",
    "Holding",
    "JobRequest",
    "JobView",
    "Key",
    "LineReader",
    "MpiServer",
    "MpiStep",
    "News",
    "NodeConfig",
    "NodeShare",
    "Origin",
    "Pair",
    "PartitionConfig",
    "PartitionView",
    "Placement",
    "Plugin",
    "ProgramFailed",
    "Rank",
    "Refusal",
    "Report",
    "Resources",
    "RunRecord",
    "Scheduling",
    "Schema",
    "ScriptError",
    "ScriptGuide",
    "Severity",
    "Share",
    "Sketch",
    "StepRecord",
    "StepView",
    "Store",
    "StoreError",
    "StoreFull",
    "Survey",
    "TryAgain",
    "Unsupported",
    "UnusableResult",
    "Usage",
    "User",
    "WaitingJob",
    "Work",
    "choice",
    "compress_numbers",
    "expand_hosts",
    "expand_numbers",
    "format_duration",
    "format_mib",
    "gres_totals",
    "hookimpl",
    "ignored",
    "interpreter_problem",
    "members",
    "parse_count",
    "parse_flag",
    "parse_gres",
    "parse_minutes",
    "printable",
    "reserved_on_sockets",
    "run_program",
    "unsafe",
]
