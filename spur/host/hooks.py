"""The one typed way into plugins. Whatever a plugin raises comes out naming it."""

import difflib
import inspect
import math
import traceback
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import pluggy

from spur.conf.model import Config, NodeConfig, PartitionConfig
from spur.host import hookspecs
from spur.host.containment import ContainedStep, Container
from spur.host.devices import (
    MAX_DEVICE_DEMANDS,
    Chosen,
    Device,
    DeviceDemand,
    FoundDevice,
    Survey,
    merged,
)
from spur.host.errors import CannotRun, ErrorCode, PluginFault, Refusal
from spur.host.history import History
from spur.host.hook_calls import GATES
from spur.host.mpi import MpiServer, MpiStep
from spur.host.placement import ClusterView, Demand, Share
from spur.host.plugin_state import PluginState, Writes
from spur.host.scheduling import Forecast, News, Scheduling, WaitingJob
from spur.host.specs import Resources
from spur.host.store import Store, StoreError, StoreFull
from spur.host.views import JobView

_INLINE = (
    *("check_config", "open_store", "select_nodes", "nodes_changed", "admit_job", "job_ended"),
    *("node_devices", "device_demands", "describe_devices", "device_environment"),
    *("task_environment", "revalidate", "detect_devices", "schedule_jobs", "estimate_start"),
    *("open_history", "contain_step", "prepare_containment", "clear_containment", "serve_mpi"),
)
_NEEDED = {
    "switch": ("switch_",),
    "job_submit": GATES,
    "select": ("select_nodes",),
    "sched": ("schedule_jobs",),
    "accounting_storage": ("open_history",),
    "task": ("contain_step",),
    "mpi": ("serve_mpi",),
}


class Hooks:
    def __init__(self, plugins: Mapping[str, object]) -> None:
        self._manager = pluggy.PluginManager("spur")
        self._manager.add_hookspecs(hookspecs)
        self._plugins = plugins
        self._merged: dict[object, tuple[Device, ...]] = {}
        """So that like nodes share one tuple."""
        for name, plugin in reversed(list(plugins.items())):  # pluggy calls the last one first.
            try:
                self._manager.register(plugin, name)
            except pluggy.PluginValidationError as error:
                raise CannotRun(" ".join(str(error).split())) from error
            if flaw := self._flaw(name, plugin):
                raise CannotRun(f"plugin {name} does not load: {flaw}")
        self._in_order = {
            name: (self._caller(name).get_hookimpls()[::-1], spec.spur_spec["firstresult"])
            for name, spec in hookspecs.SPECS.items()
        }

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

    def open_history(self) -> History | None:
        history: History | None = self._call("open_history", object)
        return history

    def contain_step(self, step: ContainedStep) -> list[Container]:
        containers: list[Container] = self._call("contain_step", object, step=step)
        return containers

    def serve_mpi(self, step: MpiStep) -> MpiServer | None:
        server: MpiServer | None = self._call("serve_mpi", object, step=step)
        return server

    def select_nodes(self, demand: Demand, candidates: int, view: ClusterView) -> Sequence[Share]:
        return self._items(
            "select_nodes", Share, demand=demand, candidates=candidates, cluster=view
        )

    def nodes_changed(self, cluster: ClusterView, changed: Collection[int]) -> None:
        self._call("nodes_changed", object, cluster=cluster, changed=changed)

    def schedule_jobs(self, scheduling: Scheduling, news: News) -> float | None:
        at: float | None = self._call(
            "schedule_jobs", (int, float), scheduling=scheduling, news=news
        )
        return at

    def estimate_start(
        self, job: WaitingJob, scheduling: Scheduling, latest: float = math.inf
    ) -> Generator[None, None, Forecast | None]:
        hook = "estimate_start"
        work = self._call(hook, Generator, job=job, scheduling=scheduling, latest=latest)
        try:
            forecast = (yield from work) if work else None
        except Exception as error:
            raise self._blame(hook, error) from error
        if not isinstance(forecast, Forecast | None):
            raise self.fault(hook, "expected a Forecast")
        return forecast

    def detect_devices(self, method: str) -> Sequence[FoundDevice] | None:
        found = self._call("detect_devices", (list, tuple), method=method)
        return None if found is None else self._checked("detect_devices", FoundDevice, found)

    def node_devices(self, node: NodeConfig, survey: Survey) -> tuple[Device, ...]:
        answers = self._call(hook := "node_devices", (list, tuple), node=node, survey=survey)
        key = node.sockets, *map(tuple, answers)
        try:
            if key not in self._merged:
                self._merged[key] = merged(
                    [self._checked(hook, Device, a) for a in answers], node.sockets
                )
        except (TypeError, ValueError) as error:
            raise self.fault(hook, f"{node.name}: {error}") from error
        return self._merged[key]

    def revalidate(
        self, before: Sequence[Device], after: Sequence[Device], chosen: Chosen
    ) -> Mapping[int, int]:
        moves = self._call("revalidate", Mapping, before=before, after=after, chosen=chosen)
        places = {(moves or {}).get(index) for index in chosen}
        if moves is None or len(places) < len(chosen) or not places <= set(range(len(after))):
            raise self.fault("revalidate", "expected a device of its own for each that is chosen")
        return cast(Mapping[int, int], moves)

    def device_demands(
        self, resources: Resources, partition: PartitionConfig | None
    ) -> tuple[DeviceDemand, ...]:
        demands = self._items(
            "device_demands", DeviceDemand, resources=resources, partition=partition
        )
        if len(demands) > MAX_DEVICE_DEMANDS:
            detail = f"a job may ask for {MAX_DEVICE_DEMANDS} kinds of device"
            raise Refusal(ErrorCode.INVALID_GRES, detail)
        return tuple(demands)

    def describe_devices(
        self, devices: Sequence[Device], chosen: Chosen | None = None, *, unused: bool = False
    ) -> str:
        arguments = {"devices": devices, "chosen": chosen, "unused": unused}
        return self._call("describe_devices", str, **arguments) or ""

    def device_environment(
        self, devices: Sequence[Device], chosen: Chosen, is_batch: bool
    ) -> dict[str, str | None]:
        hook = "device_environment"
        answers = self._call(hook, Mapping, devices=devices, chosen=chosen, is_batch=is_batch)
        return self._variables(hook, answers)

    def task_environment(
        self, devices: Sequence[Device], chosen: Chosen, binding: str, sockets: Sequence[int]
    ) -> tuple[dict[str, str | None], ...]:
        hook, arguments = "task_environment", {"devices": devices, "chosen": chosen}
        answers = self._call(hook, (list, tuple), **arguments, binding=binding, sockets=sockets)
        if any(len(self._checked(hook, Mapping, each)) != len(sockets) for each in answers):
            raise self.fault(hook, "expected variables for each task")
        return tuple(self._variables(hook, each) for each in zip(*answers, strict=True))

    def give_config(self, config: Config) -> None:
        for plugin in self._plugins.values():
            if hasattr(plugin, "config"):
                plugin.config = config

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
            if any(i.wrapper or i.hookwrapper for i in self._caller(hook).get_hookimpls()):
                return f"{hook} cannot be a wrapper"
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

    def _variables(
        self, hook: str, answers: Iterable[Mapping[str, str | None]]
    ) -> dict[str, str | None]:
        variables = {name: value for answer in answers for name, value in answer.items()}
        if not all(type(k) is str and isinstance(v, str | None) for k, v in variables.items()):
            raise self.fault(hook, "names must be str, and values str or None")
        return variables

    def _items(self, hook: str, item_type: type, **arguments: object) -> Sequence[Any]:
        return self._checked(hook, item_type, self._call(hook, (list, tuple), **arguments) or ())

    def _checked(self, hook: str, item_type: type, items: Sequence[Any]) -> Sequence[Any]:
        for item in items:
            if not isinstance(item, item_type):
                raise self.fault(hook, f"expected a sequence of {item_type.__name__}")
        return items

    def _call(self, hook: str, expected: type | tuple[type, ...], **arguments: object) -> Any:
        """Not through pluggy's own loop, which costs as much as placing a job."""
        impls, has_one_result = self._in_order[hook]
        answers = []
        for impl in impls:
            try:
                answer = impl.function(*[arguments[name] for name in impl.argnames])
            except (Refusal, StoreError, StoreFull):
                raise
            except Exception as error:
                raise self._blame(hook, error) from error
            if answer is None:
                continue
            if not isinstance(answer, expected):
                raise self.fault(hook, f"unexpected answer of type {type(answer).__name__}")
            if has_one_result:
                return answer
            answers.append(answer)
        return None if has_one_result else answers

    def _blame(self, hook: str, error: Exception) -> PluginFault:
        impls = self._caller(hook).get_hookimpls()
        owners = {getattr(impl.function, "__code__", None): impl.plugin_name for impl in impls}
        for frame, line in traceback.walk_tb(error.__traceback__):
            if plugin := owners.get(frame.f_code):
                return PluginFault(plugin, hook, f"{frame.f_code.co_filename}:{line}: {error!r}")
        return self.fault(hook, repr(error))


def _call_with(impl: pluggy.HookImpl, arguments: Mapping[str, object]) -> Any:
    return impl.function(*[arguments[name] for name in impl.argnames])
