import json
import subprocess
import textwrap

import pytest

from tests.live.site import BIN


class Desk:
    """A folder with no cluster, in which `spur` is run."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": str(folder)}

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
        return name

    def run(self, line):
        return subprocess.run(
            ["bash", "-c", line],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def json(self, line):
        command, dashes, options = line.partition(" -- ")
        done = self.run(f"spur hook {command} --json{dashes}{options}")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
