import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from spur.testing.conformance import check_switch


class Manager(ThreadingHTTPServer):
    """`moods` says how it takes its next requests: `busy`, or `slow` to answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.partitions, self.moods, self.tokens, self.is_closing = {}, [], set(), threading.Event()
        self.settings = f"SwitchType=fabric-http FabricUrl=http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        wanted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(lambda partitions: partitions.setdefault(self.path, wanted))

    def do_DELETE(self):
        self.answer(lambda partitions: partitions.pop(self.path, None))

    def answer(self, act):
        manager = self.server
        manager.tokens.add(self.headers["Authorization"])
        mood = manager.moods.pop(0) if manager.moods else None
        status = 503 if mood == "busy" else 200 if act(manager.partitions) else 404
        if mood == "slow":
            manager.is_closing.wait()
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b'{"key": 7}')

    def log_message(self, *_):
        pass


@pytest.fixture
def manager():
    with Manager() as manager:
        threading.Thread(target=manager.serve_forever, args=[0.01], daemon=True).start()
        yield manager
        manager.is_closing.set()
        manager.shutdown()


def test_it_conforms_and_leaves_nothing_behind(manager, tmp_path):
    check_switch(tmp_path, manager.settings)
    assert manager.partitions == {}


def test_a_job_has_a_partition_while_it_runs(manager, spur_cluster, tmp_path):
    (tmp_path / "token").write_text("secret\n")
    cluster = spur_cluster(f"{manager.settings} FabricTokenFile={tmp_path}/token")
    job = cluster.sbatch("-N2 --network=fast")
    assert [each["nodes"] for each in manager.partitions.values()] == [["n1", "n2"]]
    assert cluster.variables(job, cluster.start_step(job))["FABRIC_KEY"] == "7"
    assert manager.tokens == {"Bearer secret"}


@pytest.mark.parametrize(("mood", "teardowns"), [("busy", 0), ("slow", 1)])
def test_a_setup_that_fails_requeues_its_job(manager, spur_cluster, mood, teardowns):
    cluster = spur_cluster(f"{manager.settings} SlurmctldParameters=switch_timeout=2")
    manager.moods = [mood]
    job = cluster.sbatch("--network=fast")
    assert (cluster.job(job).state, manager.partitions) == ("PENDING", {})
    assert len(cluster.calls("switch_job_complete")) == teardowns
    cluster.advance(120)
    assert cluster.job(job).state == "RUNNING"


def test_a_teardown_holds_its_node_until_the_manager_is_well(manager, spur_cluster):
    cluster = spur_cluster(f"{manager.settings} SlurmctldParameters=switch_timeout=2")
    job = cluster.sbatch("--network=fast")
    manager.moods = ["busy", "slow"]
    cluster.end_step(job)
    cluster.advance(30)
    assert cluster.node("n1").states == ("IDLE", "COMPLETING")
    cluster.advance(30)
    assert (cluster.node("n1").states, manager.partitions) == (("IDLE",), {})
