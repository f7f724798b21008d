import re
from contextlib import closing
from pathlib import Path

import pytest

from docs import compatibility, hook_reference
from spur.conf import nodes, partitions, settings
from spur.conf.load import read_config
from spur.host import hookspecs
from spur.host.core.describe import job_view
from spur.host.views import JobRequest, JobView
from spur.lua.job_info import UNSET_IN_BOTH, UNSET_IN_INFO, job_info
from spur.plugins.job_submit_lua import fields
from tests.live.site import Site, wait_until

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(page):
    return (ROOT / "docs" / page).read_text()


def missing_from(text, names):
    return [name for name in names if not re.search(rf"`{name}[`=]", text)]


def test_every_honoured_key_is_documented():
    schemas = (
        settings.SETTINGS,
        nodes.NODE,
        partitions.PARTITION,
        *settings.PARAMETER_LISTS.values(),
    )
    names = [key.name for schema in schemas for key in schema.keys.values()]
    assert not missing_from(
        "".join(page.read_text() for page in PAGES if page != compatibility.PAGE), names
    )


def test_every_hook_is_documented():
    assert "select_nodes" in hookspecs.SPECS
    assert not missing_from(text_of("plugins.md"), hookspecs.SPECS)


@pytest.mark.parametrize("writer", [compatibility, hook_reference])
def test_generated_pages_say_what_the_code_does(writer):
    assert writer.PAGE.read_text() == writer.page(), f"run {writer.__file__}"


def test_every_field_of_a_lua_job_is_documented(cluster):
    info = job_info(job_view(cluster.job(cluster.submit(network="x"))), "lab")
    names = info.keys() - UNSET_IN_INFO.keys() - UNSET_IN_BOTH.keys()
    assert not missing_from(text_of("switch-lua.md"), names)
    assert not missing_from(
        text_of("job-submit.md"), fields.FIELDS | fields.BINDING | fields.ADVISORY
    )


def test_every_field_that_python_sees_is_documented():
    names = {*JobView.__struct_fields__, *JobRequest.__struct_fields__}
    assert not missing_from(text_of("plugins.md"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_sample_configuration_has_no_findings(tmp_path):
    (tmp_path / "slurm.conf").write_text(
        re.search(r"ClusterName=lab[^`]*", text_of("cluster.md"))[0]
    )
    assert read_config(tmp_path / "slurm.conf").findings() == []


def test_the_sample_plugin_works(tmp_path):
    with closing(Site(tmp_path, f"SwitchType=switch/ledger LedgerDir={tmp_path}", nodes=1)) as site:
        site.write("ledger.py", re.search(r"```python\n([^`]*)", text_of("plugins.md"))[1])
        (tmp_path / "ledger-1.dist-info").mkdir()
        site.write("ledger-1.dist-info/METADATA", "Name: ledger\nVersion: 1\n")
        site.write(
            "ledger-1.dist-info/entry_points.txt", "[spur.plugins]\nswitch/ledger=ledger:Ledger"
        )
        site.environment["PYTHONPATH"] = str(tmp_path)

        assert site.start().sh("srun --network=fast sh -c 'cat $SLURM_JOB_SLUID'") == "n1"
        wait_until(lambda: "released {'network': 'fast'}" in site.read("controller.log"))
