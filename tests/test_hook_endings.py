"""How a call ends, in real hook processes, for Lua and Python alike."""

import logging
import re
from contextlib import closing

import pytest

from spur.host.actions import Ending
from spur.host.shell.hook_process import HookSetup, Invocation
from spur.host.shell.hook_runner import HookRunner

PYTHON = "import ctypes, os, trio\nfrom spur.api import *\n{} {}(job):\n    {}\n"
SCRIPTS = {
    "lua": lambda hook, lua, python: f"--\n\nfunction slurm_{hook}(job)\n  {lua}\nend",
    "python": lambda hook, lua, python: PYTHON.format("def", hook, python),
    "async": lambda hook, lua, python: PYTHON.format(
        "async def", hook, f"await trio.sleep(0); {python}"
    ),
}
START, COMPLETE = "switch_job_start", "switch_job_complete"
ROWS = {
    "managed": (START, "return 0, { 1 }", "return [1]", Ending.SUCCEEDED, b"\x91\x01"),
    "declined": (START, "return 0, nil", "return None", Ending.SUCCEEDED, None),
    "refused": (START, "return slurm.ERROR, {}", "raise ActionFailed('no')", Ending.FAILED, None),
    "error": (START, "return job.nope.x", "return job.nope", Ending.FAILED, None),
    "cycle": (
        START,
        "t = {}; t[1] = t; return 0, t",
        "t = []; t.append(t); return t",
        Ending.LOST,
        None,
    ),
    "function": (START, "return 0, { print }", "return [print]", Ending.LOST, None),
    "exit": (START, "os.exit(0)", "os._exit(0)", Ending.LOST, None),
    "segfault": (START, "os.execute('kill -SEGV $PPID')", "ctypes.string_at(0)", Ending.LOST, None),
    "endless": (START, "while true do end", "sum(iter(int, 1))", Ending.TIMED_OUT, None),
    "undone": (COMPLETE, "return 0", "return", Ending.SUCCEEDED, None),
    "again": (COMPLETE, "return slurm.EAGAIN", "raise TryAgain", Ending.AGAIN, None),
    "stuck": (COMPLETE, "return -1", "raise ActionFailed('stuck')", Ending.FAILED, None),
}


@pytest.fixture
def call(cluster, tmp_path):
    async def call(language, hook, text, timeout_s=30):
        plugin, file = (
            ("switch/lua", "switch.lua") if language == "lua" else ("switch/python", "switch.py")
        )
        (tmp_path / file).write_text(text)
        with closing(HookRunner(HookSetup(cluster.config, (plugin,), logging.INFO))) as runner:
            return await runner.run(
                Invocation(plugin, hook, cluster.job(cluster.submit())), timeout_s
            )

    return call


@pytest.mark.trio
@pytest.mark.parametrize("language", SCRIPTS)
@pytest.mark.parametrize("row", ROWS)
async def test_endings(call, language, row):
    hook, lua, python, ending, value = ROWS[row]
    timeout_s = 0.7 if ending is Ending.TIMED_OUT else 30
    result = await call(language, hook, SCRIPTS[language](hook, lua, python), timeout_s)
    assert (result.ending, result.value) == (ending, value)
    if row == "error":
        assert re.search(r"/switch\.(lua|py):4: .*nope", result.message)


@pytest.mark.trio
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ndef (", "switch.py:2: invalid syntax"),
        ("def switch_job_strat(): ...", "switch.py:1: switch_job_strat is none of"),
    ],
)
async def test_a_python_script_that_does_not_load_is_placed(call, text, message):
    result = await call("python", START, text)
    assert (result.ending, message in result.message) == (Ending.FAILED, True)
