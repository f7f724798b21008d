"""The property tests again, on a selector built with AddressSanitizer and UBSan."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = """
import runpy, sys
runpy.run_path("csrc/build.py")["ffi"].emit_c_code(sys.argv[1])
"""
RUN = """
import importlib.util, sys, pytest
name = "spur.plugins.select_cons_tres._selector"
spec = importlib.util.spec_from_file_location(name, sys.argv[1])
sys.modules[name] = importlib.util.module_from_spec(spec)
from spur.plugins.select_cons_tres import mirror
assert mirror.lib is sys.modules[name].lib
sys.exit(pytest.main(["-qs", "-p", "no:cacheprovider", "tests/selector/test_properties.py"]))
"""


def run(*command, **environment):
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def test_properties_hold_with_no_memory_error_or_undefined_behaviour(tmp_path):
    glue, module = tmp_path / "glue.c", tmp_path / "_selector.so"
    run(sys.executable, "-c", BUILD, glue)
    flags = "-shared -fPIC -g -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -Icsrc"
    run(
        "cc",
        *flags.split(),
        f"-I{sysconfig.get_path('include')}",
        "-o",
        module,
        glue,
        *ROOT.glob("csrc/*.c"),
    )

    output = run(
        *(sys.executable, "-c", RUN, module),
        LD_PRELOAD=run("cc", "-print-file-name=libasan.so"),
        ASAN_OPTIONS="detect_leaks=0",
        PYTHONMALLOC="malloc",  # So that the arrays that Python passes in are guarded too.
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )
    assert "8 passed" in output
