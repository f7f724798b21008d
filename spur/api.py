"""All that a plugin may import from Spur. docs/plugins.md is the guide."""

from spur.conf.gres import parse_gres
from spur.conf.hostlist import compress_numbers
from spur.conf.hostlist import expand as expand_hosts
from spur.conf.model import Config, GresCount, GresRecord, NodeConfig
from spur.conf.units import UNLIMITED, format_mib, parse_minutes
from spur.host.actions import ActionFailed, TryAgain, UnusableResult
from spur.host.errors import ErrorCode, Refusal
from spur.host.hookspecs import hookimpl
from spur.host.placement import ClusterView, Demand, Device, DeviceDemand, Share, Usage, members
from spur.host.plugins import Plugin
from spur.host.records import Job, Outcome, Phase
from spur.host.sluid import format_sluid
from spur.host.specs import JobSpec, Resources, User
from spur.host.store import Store, StoreError, StoreFull

__all__ = [
    "UNLIMITED",
    "ActionFailed",
    "ClusterView",
    "Config",
    "Demand",
    "Device",
    "DeviceDemand",
    "ErrorCode",
    "GresCount",
    "GresRecord",
    "Job",
    "JobSpec",
    "NodeConfig",
    "Outcome",
    "Phase",
    "Plugin",
    "Refusal",
    "Resources",
    "Share",
    "Store",
    "StoreError",
    "StoreFull",
    "TryAgain",
    "UnusableResult",
    "Usage",
    "User",
    "compress_numbers",
    "expand_hosts",
    "format_mib",
    "format_sluid",
    "hookimpl",
    "members",
    "parse_gres",
    "parse_minutes",
]
