"""Programs that people really drive Slurm with, unchanged. `make clients` installs them."""

import os
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.live.site import BIN


@pytest.fixture
def client(tmp_path):
    """Runs a script or command beside a cluster from `spur up`, and returns its output."""
    if not (prefix := os.environ.get("SPUR_TEST_CLIENTS")):
        pytest.skip("`make clients` runs these")
    path = f"{Path(prefix).absolute()}/bin:{BIN}:/usr/bin:/bin"
    environment = {"PATH": path, "HOME": str(tmp_path), "USER": os.environ.get("USER", "root")}

    def run(command, **files):
        for name, text in files.items():
            (tmp_path / name).write_text(textwrap.dedent(text))
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, capture_output=True, timeout=180
        )
        assert done.returncode == 0, done.stderr.decode()[-4000:]
        return done.stdout.decode().strip()

    run("spur up --nodes 2 --gpus 0")
    yield run
    run("spur down")
