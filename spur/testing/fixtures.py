"""The pytest fixture for plugins' tests. pytest loads this wherever Spur is installed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from spur.testing.lab import Lab


@pytest.fixture
def spur_cluster(tmp_path: Path) -> Iterator[Callable[[str], "Lab"]]:
    """Takes lines for a slurm.conf in `tmp_path`, and gives a cluster in memory."""
    from spur.testing.lab import Lab, small_config

    with ExitStack() as labs:
        yield lambda settings: labs.enter_context(closing(Lab(small_config(tmp_path, settings))))
