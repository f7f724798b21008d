"""Answers one node's tasks, each on a socket that it has inherited.

The nodes first gather their ranks, and after that their new keys at each barrier.
A task that could only leave the others waiting for ever aborts the step.
"""

import contextlib
import json
import os
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from spur.api import MpiStep
from spur.plugins.mpi_pmi2 import wire
from spur.plugins.mpi_pmi2.keys import MAX_KEY_LENGTH, MAX_VALUE_LENGTH, Keys
from spur.plugins.mpi_pmi2.wire import Message, Violation

_MAX_NAME_LENGTH = 256
_ANSWERS = {
    "init": "response_to_init",
    "get_maxes": "maxes",
    "get_appnum": "appnum",
    "get_universe_size": "universe_size",
    "get_my_kvsname": "my_kvsname",
    "put": "put_result",
    "get": "get_result",
    "barrier_in": "barrier_out",
    "finalize": "finalize_ack",
    "spawn": "spawn_result",
    "publish_name": "publish_result",
    "unpublish_name": "unpublish_result",
    "lookup_name": "lookup_result",
}
"""In PMI 1.1. PMI-2 adds `-response`."""

Fields = Mapping[str, object]


@dataclass
class _Task:
    rank: int
    descriptor: int | None
    version: int = 1
    is_in_mpi: bool = False
    unread: bytearray = field(default_factory=bytearray)


class Server:
    def __init__(self, step: MpiStep) -> None:
        self._step, self._keys = step, Keys()
        self._tasks: dict[int, _Task] = {}
        self._ended: list[int] = []
        self._at_barrier: dict[int, Message] = {}
        self._awaiting_key: dict[int, Message] = {}
        """Requests that are not yet answered, by rank."""
        step.gather(json.dumps(step.ranks).encode())

    def open_for(self, rank: int) -> tuple[Sequence[int], Mapping[str, str]]:
        ours, theirs = (each.detach() for each in socket.socketpair())
        os.set_blocking(ours, False)
        self._tasks[rank] = _Task(rank, ours)
        step = self._step
        facts = {"FD": theirs, "RANK": rank, "SIZE": step.task_count, "JOBID": step.name}
        return (theirs,), {f"PMI_{name}": str(value) for name, value in facts.items()}

    def readers(self) -> Mapping[int, Callable[[], None]]:
        tasks = self._tasks.values() if self._keys.of_layout else ()
        return {t.descriptor: partial(self._read, t) for t in tasks if t.descriptor is not None}

    def gathered(self, parts: Sequence[bytes]) -> None:
        if not self._keys.of_layout:
            self._keys.learn_layout(parts)
            return
        self._keys.learn(parts)
        waiting, self._at_barrier = self._at_barrier, {}
        for rank, request in waiting.items():
            self._answer(self._tasks[rank], request, {})

    def task_ended(self, rank: int, status: int) -> None:
        if not (task := self._tasks.get(rank)):
            return
        if self._keys.of_layout:
            self._read(task)  # It may have asked for an abort, and not waited.
        self._ended.append(rank)
        self._close(task)
        if status and task.is_in_mpi and len(self._ended) < self._step.task_count:
            self._step.abort(f"task {rank} failed before MPI_Finalize")
        self._check_barrier()

    def _read(self, task: _Task) -> None:
        if task.descriptor is None:
            return
        try:
            data = os.read(task.descriptor, wire.MAX_MESSAGE_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        task.unread += data
        try:
            while (request := wire.take(task.unread, task.version)) is not None:
                self._serve(task, request)
        except Violation as violation:
            self._step.abort(f"task {task.rank} {violation}")
            data, task.is_in_mpi = b"", False
        if not data:
            self._close(task)

    def _serve(self, task: _Task, request: Message) -> None:
        command = request.get("cmd", "")
        if command == "abort":
            why = request.get("msg") or request.get("error_msg") or request.get("message")
            code = f" with code {request['exitcode']}" if "exitcode" in request else ""
            raise Violation(f"aborted MPI{code}" + (f": {why}" if why else ""))
        if not command or (task.version == 1 and command not in _ANSWERS):
            raise Violation(f"sent the unknown PMI command {command[:40]!r}")
        if (fields := self._work_out(task, command, request)) is not None:
            self._answer(task, request, fields)
        if command == "init":
            task.is_in_mpi, task.version = True, 2 if request.get("pmi_version") == "2" else 1
        elif command == "finalize":
            task.is_in_mpi, task.version = False, 1  # A script may start another MPI program.

    def _work_out(self, task: _Task, command: str, request: Message) -> Fields | None:
        """None if the answer comes later, or is not due."""
        step, keys, key = self._step, self._keys, request.get("key", "")
        match command:
            case "init" if request.get("pmi_version") == "2":
                return {"pmi_version": 2, "pmi_subversion": 0}
            case "init":
                return {"pmi_version": 1, "pmi_subversion": 1}
            case "fullinit":
                place = {"rank": task.rank, "size": step.task_count, "appnum": 0}
                flags = {"debugged": "FALSE", "pmiverbose": "FALSE"}
                return {"pmi-version": 2, "pmi-subversion": 0, **place, **flags}
            case "get_maxes":
                lengths = {"keylen_max": MAX_KEY_LENGTH, "vallen_max": MAX_VALUE_LENGTH}
                return {"kvsname_max": _MAX_NAME_LENGTH, **lengths}
            case "get_appnum":
                return {"appnum": 0}
            case "get_universe_size":
                return {"size": step.task_count}
            case "get_my_kvsname":
                return {"kvsname": step.name}
            case "job-getid":
                return {"jobid": step.name}
            case "put" | "kvs-put" | "info-putnodeattr":
                return self._put(request, is_shared=command != "info-putnodeattr")
            case "get":
                value = keys.of_step.get(key)
                return {"rc": 1, "msg": "no_such_key"} if value is None else {"value": value}
            case "kvs-get":
                return _found(keys.of_step.get(key))
            case "info-getjobattr":
                return _found(keys.of_layout.get(key))
            case "info-getnodeattr":
                if key in keys.of_node or request.get("wait", "").upper() != "TRUE":
                    return _found(keys.of_node.get(key))
                self._awaiting_key[task.rank] = request
                return None
            case "barrier_in" | "kvs-fence":
                self._enter_barrier(task, request)
                return None
            case "finalize":
                return {}
            case "spawn" if request.get("spawnssofar") != request.get("totspawns"):
                return None
        return {"rc": 1, "errmsg" if task.version == 2 else "msg": "not_supported_by_spur"}

    def _put(self, request: Message, *, is_shared: bool) -> Fields:
        key, value = request.get("key", ""), request.get("value", "")
        if not self._keys.put(key, value, is_shared=is_shared):
            return {"rc": 1}
        for rank, waiting in list(self._awaiting_key.items()):
            if waiting.get("key") == key and not is_shared:
                self._answer(self._tasks[rank], self._awaiting_key.pop(rank), _found(value))
        return {}

    def _enter_barrier(self, task: _Task, request: Message) -> None:
        if task.rank in self._at_barrier:
            raise Violation("entered a PMI barrier twice")
        self._at_barrier[task.rank] = request
        if len(self._at_barrier) == len(self._step.ranks):
            self._step.gather(self._keys.take_unshared())
        self._check_barrier()

    def _check_barrier(self) -> None:
        for rank in self._ended if self._at_barrier else ():
            if rank not in self._at_barrier:
                self._step.abort(f"task {rank} has ended, and others wait for it in MPI")
                return

    def _answer(self, task: _Task, request: Message, fields: Fields) -> None:
        command = request["cmd"]
        head = {"cmd": f"{command}-response" if task.version == 2 else _ANSWERS[command]}
        if task.version == 2 and "thrid" in request:
            head["thrid"] = request["thrid"]
        data, written = wire.encode({**head, "rc": 0, **fields}, task.version), 0
        if task.descriptor is None:
            return
        try:
            with contextlib.suppress(BlockingIOError):
                written = os.write(task.descriptor, data)
        except OSError:
            return  # It has gone, and its end will be reported.
        if written < len(data):
            self._step.abort(f"task {task.rank} does not read PMI's answers")
            self._close(task)

    def _close(self, task: _Task) -> None:
        if task.descriptor is not None:
            os.close(task.descriptor)
            task.descriptor = None


def _found(value: str | None) -> Fields:
    return {"found": "FALSE"} if value is None else {"found": "TRUE", "value": value}
