from contextlib import ExitStack, closing

import pytest

from tests.live.site import Site, wait_until


@pytest.fixture
def new_site(tmp_path):
    """Makes a site of the test's own, not yet started."""
    with ExitStack() as stack:
        yield lambda *extra, **shape: stack.enter_context(closing(Site(tmp_path, *extra, **shape)))


@pytest.fixture(scope="session")
def shared_site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("site"))) as site:
        yield site.start()


@pytest.fixture
def site(shared_site):
    """Two idle nodes, for tests that leave the daemons alone."""
    yield shared_site
    shared_site.sh("scancel --me")
    wait_until(lambda: not shared_site.sh("squeue -h"))
    shared_site.sh("scontrol update NodeName=ALL State=IDLE; rm -f *.txt *.out")
