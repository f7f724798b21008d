"""The one typed way into plugins. Whatever a plugin raises comes out naming it."""

import difflib
import inspect
import itertools
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, cast

import pluggy

from spur.conf.model import NodeConfig
from spur.host import hookspecs
from spur.host.errors import CannotRun, PluginFault, Refusal
from spur.host.hook_calls import GATES
from spur.host.placement import MAX_DEVICES, ClusterView, Demand, Device, DeviceDemand, Share
from spur.host.plugin_state import PluginState, Writes
from spur.host.specs import Resources
from spur.host.store import Store, StoreError, StoreFull
from spur.host.views import JobView

_INLINE = (
    *("check_config", "open_store", "select_nodes", "nodes_changed", "admit_job", "job_ended"),
    *("node_devices", "device_demand", "describe_devices", "device_environment"),
)
_NEEDED = {"switch": ("switch_",), "job_submit": GATES, "select": ("select_nodes",)}


class Hooks:
    def __init__(self, plugins: Mapping[str, object]) -> None:
        self._manager = pluggy.PluginManager("spur")
        self._manager.add_hookspecs(hookspecs)
        self._plugins = plugins
        for name, plugin in reversed(list(plugins.items())):  # pluggy calls the last one first.
            try:
                self._manager.register(plugin, name)
            except pluggy.PluginValidationError as error:
                raise CannotRun(" ".join(str(error).split())) from error
            if flaw := self._flaw(name, plugin):
                raise CannotRun(f"plugin {name} does not load: {flaw}")

    def implementers(self, hook: str) -> tuple[str, ...]:
        return tuple(impl.plugin_name for impl in reversed(self._caller(hook).get_hookimpls()))

    def function(self, plugin: str, hook: str) -> Callable[[Mapping[str, object]], Any]:
        """One plugin's hook, to be given all its spec's arguments. It lets exceptions through."""
        for impl in self._caller(hook).get_hookimpls():
            if impl.plugin_name == plugin:
                return partial(_call_with, impl)
        return lambda _: None

    def check_config(self) -> list[str]:
        return [problem for found in self._call("check_config", Sequence) for problem in found]

    def check_node(self) -> list[str]:
        return [problem for found in self._call("check_node", Sequence) for problem in found]

    def open_store(self, discard: bool) -> Store:
        store: Store | None = self._call("open_store", object, discard=discard)
        if store is None:
            raise CannotRun("no plugin offers a store: check StateStoreType")
        return store

    def select_nodes(self, demand: Demand, candidates: int, view: ClusterView) -> Sequence[Share]:
        arguments = {"demand": demand, "candidates": candidates, "cluster": view}
        return self._items("select_nodes", Share, **arguments)

    def nodes_changed(self, cluster: ClusterView, changed: Collection[int]) -> None:
        self._call("nodes_changed", object, cluster=cluster, changed=changed)

    def node_devices(self, node: NodeConfig) -> tuple[Device, ...]:
        # The built-in plugin's come first, so that a site's own leave the GPUs their numbers.
        found = reversed(self._call("node_devices", (list, tuple), node=node))
        devices = tuple(itertools.chain.from_iterable(found))
        if not all(isinstance(each, Device) for each in devices):
            raise self.fault("node_devices", "expected a sequence of Device")
        if len(devices) > MAX_DEVICES:
            raise self.fault("node_devices", f"{node.name} has more than {MAX_DEVICES} devices")
        return devices

    def device_demand(self, resources: Resources) -> DeviceDemand | None:
        demand: DeviceDemand | None = self._call("device_demand", DeviceDemand, resources=resources)
        return demand

    def describe_devices(
        self, devices: Sequence[Device], chosen: int | None = None, *, unused: bool = False
    ) -> str:
        arguments = {"devices": devices, "chosen": chosen, "unused": unused}
        return self._call("describe_devices", str, **arguments) or ""

    def device_environment(
        self, devices: Sequence[Device], chosen: int, is_batch: bool
    ) -> dict[str, str | None]:
        hook, variables = "device_environment", {}
        for answer in self._call(hook, Mapping, devices=devices, chosen=chosen, is_batch=is_batch):
            variables.update(answer)
        if not all(type(k) is str and isinstance(v, str | None) for k, v in variables.items()):
            raise self.fault(hook, "names must be str, and values str or None")
        return variables

    def give_states(self, rows: Mapping[str, Mapping[str, bytes]]) -> None:
        for name, plugin in self._plugins.items():
            if isinstance(state := getattr(plugin, "state", None), PluginState):
                state.attach(rows[name])

    def admit_job(self, job: JobView) -> None:
        self._call("admit_job", object, job=job)

    def job_ended(self, name: str, job: JobView) -> Writes:
        """What one plugin has changed in its state."""
        with getattr(self._plugins[name], "state", PluginState()).collecting() as writes:
            try:
                self.function(name, "job_ended")({"job": job})
            except Exception as error:
                raise self._blame("job_ended", error) from error
        return cast(Writes, writes)

    def fault(self, hook: str, message: str) -> PluginFault:
        """The error for an answer that cannot be right."""
        return PluginFault(" or ".join(self.implementers(hook)), hook, message)

    def _flaw(self, name: str, plugin: object) -> str | None:
        """What would otherwise show only as a hook that is never called."""
        hooks = [caller.name for caller in self._manager.get_hookcallers(plugin) or ()]
        for hook in hooks:
            if hook not in hookspecs.SPECS:
                guesses = difflib.get_close_matches(hook, hookspecs.SPECS, 1)
                return f"there is no hook {hook}" + "".join(f"; did you mean {g}?" for g in guesses)
            is_async = inspect.iscoroutinefunction(getattr(plugin, hook, None))
            if is_async and hook in _INLINE:
                return f"{hook} runs inside the controller, and cannot be async"
        for hook in hookspecs.SPECS:
            if hook not in hooks and callable(getattr(plugin, hook, None)):
                return f"{hook} lacks @hookimpl"
        kind = name.rpartition("/")[0]
        if kind in _NEEDED and not any(hook.startswith(_NEEDED[kind]) for hook in hooks):
            return f"it has no hook that a {kind} plugin is for"
        return None

    def _caller(self, hook: str) -> pluggy.HookCaller:
        caller: pluggy.HookCaller = getattr(self._manager.hook, hook)
        return caller

    def _items(self, hook: str, item_type: type, **arguments: object) -> Sequence[Any]:
        items: Sequence[Any] = self._call(hook, (list, tuple), **arguments) or ()
        if not all(isinstance(item, item_type) for item in items):
            raise self.fault(hook, f"expected a sequence of {item_type.__name__}")
        return items

    def _call(self, hook: str, expected: type | tuple[type, ...], **arguments: object) -> Any:
        caller = self._caller(hook)
        try:
            result = caller(**arguments)
        except (Refusal, StoreError, StoreFull):
            raise
        except Exception as error:
            raise self._blame(hook, error) from error
        has_one_result = caller.spec and caller.spec.opts["firstresult"]
        for answer in [result] if has_one_result else result:
            if answer is not None and not isinstance(answer, expected):
                raise self.fault(hook, f"unexpected answer of type {type(answer).__name__}")
        return result

    def _blame(self, hook: str, error: Exception) -> PluginFault:
        impls = self._caller(hook).get_hookimpls()
        owners = {getattr(impl.function, "__code__", None): impl.plugin_name for impl in impls}
        for frame, line in traceback.walk_tb(error.__traceback__):
            if plugin := owners.get(frame.f_code):
                return PluginFault(plugin, hook, f"{frame.f_code.co_filename}:{line}: {error!r}")
        return self.fault(hook, repr(error))


def _call_with(impl: pluggy.HookImpl, arguments: Mapping[str, object]) -> Any:
    return impl.function(*[arguments[name] for name in impl.argnames])
