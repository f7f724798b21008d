"""All that a plugin may import from Spur. docs/plugins.md is the guide."""

from spur.conf.gres import parse_gres
from spur.conf.hostlist import compress_numbers
from spur.conf.hostlist import expand as expand_hosts
from spur.conf.model import Config, GresCount, GresRecord, NodeConfig
from spur.conf.text import printable
from spur.conf.units import UNLIMITED, format_duration, format_mib, parse_minutes
from spur.host.errors import ErrorCode, Refusal
from spur.host.guide import FieldGuide, FunctionGuide, ScriptGuide
from spur.host.hook_calls import VERBOSE, ActionFailed, ScriptError, TryAgain, UnusableResult
from spur.host.hookspecs import SPECS as HOOK_SPECS
from spur.host.hookspecs import hookimpl
from spur.host.placement import ClusterView, Demand, Device, DeviceDemand, Share, Usage, members
from spur.host.plugins import NOT_THERE, Plugin
from spur.host.specs import MAIL_EVENTS, Resources, User
from spur.host.store import Store, StoreError, StoreFull
from spur.host.views import JobRequest, JobView, NodeShare, Origin, PartitionView, StepView
from spur.process.programs import ProgramFailed, interpreter_problem, run_program

__all__ = [
    "HOOK_SPECS",
    "MAIL_EVENTS",
    "NOT_THERE",
    "UNLIMITED",
    "VERBOSE",
    "ActionFailed",
    "ClusterView",
    "Config",
    "Demand",
    "Device",
    "DeviceDemand",
    "ErrorCode",
    "FieldGuide",
    "FunctionGuide",
    "GresCount",
    "GresRecord",
    "JobRequest",
    "JobView",
    "NodeConfig",
    "NodeShare",
    "Origin",
    "PartitionView",
    "Plugin",
    "ProgramFailed",
    "Refusal",
    "Resources",
    "ScriptError",
    "ScriptGuide",
    "Share",
    "StepView",
    "Store",
    "StoreError",
    "StoreFull",
    "TryAgain",
    "UnusableResult",
    "Usage",
    "User",
    "compress_numbers",
    "expand_hosts",
    "format_duration",
    "format_mib",
    "hookimpl",
    "interpreter_problem",
    "members",
    "parse_gres",
    "parse_minutes",
    "printable",
    "run_program",
]
