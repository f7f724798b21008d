"""The Lua runtime, called in this process."""

import socketserver
import threading
from pathlib import Path

import msgspec
import pytest

from spur.api import ActionFailed, ScriptError, TryAgain, UnusableResult
from spur.host.core.describe import job_view
from spur.plugins.switch_lua import SwitchLua


@pytest.fixture
def job(cluster):
    asked = {"network": "fast", "min_nodes": 2, "tres_per_node": "gres/gpu:2"}
    return job_view(cluster.job(cluster.submit(**asked)))


@pytest.fixture
def plugin(cluster):
    def with_script(start="", complete="", more="", save=str.encode):
        switch = SwitchLua(cluster.config)
        source = (
            f"function slurm_switch_job_start(job) {start} end\n"
            f"function slurm_switch_job_complete(job, jobinfo) {complete} end\n{more}"
        )
        switch.load_script(save(source), cluster.config.beside("switch.lua"))
        return switch

    return with_script


def test_what_a_script_sees_of_its_job(plugin, job):
    fields = '"x" .. job.job_id, job.nodes, job.network, job.gres_detail_str[2], job.comment == nil'
    seen = plugin(f"return 0, {{ {fields} }}").switch_job_start(job)
    assert seen == [b"x1", b"n[1-2]", b"fast", b"gpu:v100:2(IDX:0-1)", True]


def test_jobinfo_comes_back_from_the_journal_as_it_went_in(plugin, job):
    switch = plugin(
        r"return 0, { n = 1, x = 1.0, off = false, raw = '\xff\0', [7] = { 'a', {} } }",
        r"""local i = jobinfo
            assert(math.type(i.n) == "integer" and math.type(i.x) == "float" and i.off == false)
            assert(i.raw == '\xff\0' and #i[7] == 2 and next(i[7][2]) == nil)
            return slurm.EAGAIN""",
    )
    stored = msgspec.msgpack.encode(switch.switch_job_start(job))
    with pytest.raises(TryAgain):
        switch.switch_job_complete(job, msgspec.msgpack.decode(stored))


@pytest.mark.parametrize(("body", "jobinfo"), [("return 0", None), ("return '0', {}", {})])
def test_a_setup_declines_or_manages(plugin, job, body, jobinfo):
    assert plugin(body).switch_job_start(job) == jobinfo


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("return slurm.ERROR, {}", ActionFailed, "returned -1"),
        ("return slurm.EAGAIN", ActionFailed, "returned 11"),
        ("return true, {}", ActionFailed, "returned true"),
        ("", ActionFailed, "returned nil"),
        ("return job.nope.x", ScriptError, r"switch\.lua:1: attempt to index a nil value"),
        ("return python.eval('1')", ScriptError, "global 'python'"),
        ("error('bare', 0)", ScriptError, r"switch\.lua:1: bare"),
        ("slurm.log_info('%d', job.nope)", ScriptError, r"switch\.lua:1: bad argument"),
        ("coroutine.yield()", ScriptError, r"switch\.lua:1: attempt to yield"),
        ("local function f() return 1 + f() end f()", ScriptError, "stack overflow"),
        ("return 0, 'text'", UnusableResult, "not a table"),
        ("return 0, { a = { b = print } }", UnusableResult, r"jobinfo\.a\.b is not a string"),
        ("local t = {}; t.me = t; return 0, t", UnusableResult, "contains itself"),
        ("return 0, setmetatable({}, { __metatable = 1 })", UnusableResult, "protected"),
        ("local t = {}; for i = 1, 32769 do t[i] = i end; return 0, t", UnusableResult, "32,768"),
    ],
)
def test_a_setup_fails(plugin, job, body, error, message):
    with pytest.raises(error, match=message):
        plugin(body).switch_job_start(job)


def test_an_odd_teardown_result_is_logged_and_only_a_negative_one_fails(plugin, job, caplog):
    plugin(complete="return 5").switch_job_complete(job, None)
    assert caplog.messages == ["returned 5, which counts as success"]
    with pytest.raises(ActionFailed):
        plugin(complete="return -1").switch_job_complete(job, None)


@pytest.mark.parametrize(("body", "blocks"), [("return 0", True), ("", False), ("error()", False)])
def test_blocking_goes_by_luas_truth(plugin, body, blocks):
    switch = plugin(more=f"function slurm_switch_block_job_complete() {body} end")
    assert switch.switch_block_job_complete() is blocks


def test_a_draft_name_is_pointed_out(plugin, caplog):
    plugin(more="function slurm_switch_job_init() end")
    assert "its name is slurm_switch_step_init" in caplog.text


def test_shell_commands_behave_as_in_standard_lua(plugin, job):
    body = """
        local pipe = io.popen("echo hello; exit 2")
        local line = pipe:read("l")
        assert(io.type(pipe) == "file")
        local _, _, code = io.close(pipe)
        return 0, { line, code, select(3, os.execute("exit 3")), os.execute("true") }
    """
    assert plugin(body).switch_job_start(job) == [b"hello", 2, 3, True, b"exit", 0]


def test_a_script_saved_on_windows_loads(plugin, job):
    def save(text):
        return f"#!/usr/bin/lua\n{text}".replace("\n", "\r\n").encode("utf-8-sig")

    assert plugin("return 0, { 1 }", save=save).switch_job_start(job) == [1]


def test_each_load_draws_random_numbers_of_its_own(plugin, job):
    body = "return 0, { math.random(0) }"
    assert plugin(body).switch_job_start(job) != plugin(body).switch_job_start(job)


def test_unset_numbers_hold_slurms_sentinels(plugin, job):
    fields = "job.nice, job.array_task_id == slurm.NO_VAL, job.time_min, job.tres_alloc_str"
    seen = plugin(f"return 0, {{ {fields} }}").switch_job_start(job)
    assert seen == [2**31, True, 0, b"cpu=2,mem=1000M,node=2,billing=2"]


def test_json_and_yaml(plugin, job):
    body = """
        local _, problem = pcall(slurm.from_json, "{")
        return 0, { slurm.to_json({ a = { 1, "x", {} } }), slurm.from_yaml("k: [1, b]").k, problem }
    """
    text, parsed, problem = plugin(body).switch_job_start(job)
    assert (text, parsed, b"truncated" in problem) == (b'{"a":[1,"x",[]]}', [1, b"b"], True)


def test_a_memory_hog_fails_its_call(plugin, job):
    with pytest.raises(MemoryError, match=r"switch\.lua:1: it needs over 256 MiB"):
        plugin("local s = 'x'; while true do s = s .. s end").switch_job_start(job)


def test_the_helpers_lead_nowhere_into_python(plugin, job):
    with pytest.raises(ScriptError, match="not open to scripts"):
        plugin("return select(2, debug.getupvalue(slurm.error, 1)).__self__").switch_job_start(job)


def test_a_site_module_calls_a_fabric_manager_through_c_modules(plugin, job, tmp_path):
    if not all(Path("/usr/share/doc", name).exists() for name in ("lua-socket", "lua-cjson")):
        pytest.skip("needs Debian's lua-socket and lua-cjson")
    (tmp_path / "fabric.lua").write_text("""
        local socket, cjson = require("socket"), require("cjson")
        return function(port, request)
          local manager = assert(socket.connect("127.0.0.1", port))
          assert(manager:send(cjson.encode(request) .. "\\n"))
          return cjson.decode((assert(manager:receive())))
        end
    """)

    class Manager(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b'{"joined": %b}\n' % self.rfile.readline().strip())

    with socketserver.TCPServer(("127.0.0.1", 0), Manager) as manager:
        threading.Thread(target=manager.handle_request, daemon=True).start()
        switch = plugin(f"return 0, require('fabric')({manager.server_address[1]}, job.nodes)")
        assert switch.switch_job_start(job) == {b"joined": b"n[1-2]"}
