import pytest


@pytest.fixture
def put(tmp_path):
    """Writes a file under the root of a pretended machine."""

    def put(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    return put
