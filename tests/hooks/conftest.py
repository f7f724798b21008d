import logging
import textwrap
from contextlib import ExitStack, closing

import pytest

from spur.host import calls
from spur.host.core.events import Called
from spur.testing.cluster import OWNER, job_spec
from spur.testing.lab import Lab


class HastyLab(Lab):
    """It waits for hooks only when told to, so that tests can act in the middle of a call."""

    def ask(self, request, user=OWNER):
        self.step([Called(self.client, calls.Call(-1, user, request))])
        self.settle()
        return self.client.from_controller.pop().answer

    def send(self, user=OWNER, **fields):
        return self.ask(calls.Submit((job_spec(**fields),), b"#!/bin/sh", b"A=1"), user)


@pytest.fixture
def open_lab(make_config, tmp_path, caplog):
    """Takes lines for slurm.conf, and scripts as `switch_lua="..."`."""
    caplog.set_level(logging.INFO)

    def open_lab(settings, **scripts):
        for name, text in scripts.items():
            (tmp_path / ".".join(name.rsplit("_", 1))).write_text(textwrap.dedent(text))
        lab = labs.enter_context(closing(HastyLab(make_config(settings))))
        lab.waits = False
        return lab

    with ExitStack() as labs:
        yield open_lab
