import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Turns the compile cache on, in a new folder, and returns that."""
    home = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    monkeypatch.delenv("UPSLOPE_CACHE_MB")
    return home / "upslope" / "models"
