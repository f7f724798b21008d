import pytest
from hypothesis import given
from hypothesis import strategies as st

from spur.conf import filenames, hostlist, units


@given(st.lists(st.from_regex(r"(n|gpu|r[0-9]c|)[0-9]{1,3}|head", fullmatch=True), max_size=12))
def test_a_compressed_host_list_expands_to_the_same_names(names):
    assert hostlist.expand(hostlist.compress(names)) == names


def test_padding_is_kept_apart():
    assert hostlist.compress(["n8", "n9", "n10", "n011", "n012"]) == "n[8-10,011-012]"


@given(st.integers(1, 10**7))
def test_a_printed_time_limit_reads_back(minutes):
    assert units.parse_minutes(units.format_duration(60 * minutes)) == minutes
    assert units.parse_minutes(units.format_brief_duration(60 * minutes)) == minutes


@pytest.mark.parametrize(
    ("mib", "text"), [(500, "500M"), (2048, "2G"), (64000, "62.50G"), (0, "0")]
)
def test_sizes(mib, text):
    assert units.format_mib(mib) == text


@pytest.mark.parametrize(
    ("pattern", "name"),
    [("%j_%4j_%99j_%x", "7_0007_0000000007_%u"), ("100%%_%z", "100%_%z"), (r"a\ %j", "a %j")],
)
def test_file_name_patterns(pattern, name):
    assert filenames.expand(pattern, filenames.job_fields(7, "s", "%u", "owner", None)) == name
