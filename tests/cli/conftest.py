import time

import pytest

from spur.testing.cluster import OWNER
from spur.testing.commands import Shell


@pytest.fixture
def run(cluster, monkeypatch):
    """Runs a command against the in-memory cluster. `script` is the content of job.sh."""
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()

    def run(line, *, user=OWNER, script=b"", **environment):
        files = {"job.sh": script}
        return Shell(cluster.config, cluster.exchange, user, "/home/owner", environment, files).run(
            line
        )

    yield run
    monkeypatch.undo()
    time.tzset()
