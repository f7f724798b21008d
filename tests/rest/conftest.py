from contextlib import closing

import pytest

from tests.live.site import Site, wait_until
from tests.rest.server import Server

MORE = """
NodeName=x1 CPUs=4 RealMemory=8000 State=EXTERNAL
PartitionName=outside Nodes=x1
PartitionName=secret Nodes=n1 Hidden=YES
"""


def started(folder):
    site = Site(folder, "AuthAltTypes=auth/jwt")
    text = (
        site.read("slurm.conf")
        .replace("Nodes=ALL", "Nodes=n[1-2]")
        .replace("Gres=", "Features=fast Gres=")
    )
    site.write("slurm.conf", text + MORE)
    return site.start()


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with closing(started(tmp_path_factory.mktemp("rest"))) as site:
        yield Server(site)


@pytest.fixture
def rest(shared_server):
    """A server on an idle site, for tests that leave the daemons alone."""
    yield shared_server
    site = shared_server.site
    site.sh("scancel --me")
    wait_until(lambda: not site.sh("squeue -ah"))
    assert "Traceback" not in site.read("rest.log") + site.read("controller.log")


@pytest.fixture
def own_site(tmp_path):
    with closing(started(tmp_path)) as site:
        yield site
