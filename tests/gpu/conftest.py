import os
from pathlib import Path

import pytest

import upslope as up


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    """A new one, so that it ends up with just the kernels that these tests use."""
    cache = tmp_path_factory.mktemp("cache")
    usual = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_CACHE_DIR", os.environ.get("POCL_CACHE_DIR", str(usual / "pocl")))
        patch.setenv("XDG_CACHE_HOME", str(cache))
        yield cache / "upslope" / "kernels"


@pytest.fixture(scope="session", params=["opencl", "cuda"])
def device(request, kernel_cache):
    try:
        return up.zeros(1, device=request.param).device
    except up.Error as error:
        if request.param in os.environ.get("UPSLOPE_REQUIRED_DEVICES", ""):
            raise
        pytest.skip(str(error))
