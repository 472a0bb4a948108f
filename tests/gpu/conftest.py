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
        # The tests build over a thousand tiny kernels, each of which runs a few times. PoCL takes
        # half as long if it builds each only once, and does not optimise it.
        patch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
        patch.setenv("POCL_WORK_GROUP_METHOD", "loops")
        patch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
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
