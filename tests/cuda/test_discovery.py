import json
import shutil

import pytest

from cuda_support import NVRTC, output_of

LAUNCH = """
up.ones(3, device="cuda").exp()
assert count("cuLaunchKernel") > 0
print(count(sys.argv[1]) == count("cuModuleLoadData"))
"""


def test_the_compiler_and_its_builtins_come_from_pip(stand_in, tmp_path):
    program = (
        LAUNCH + "print({line.split()[-1] for line in open('/proc/self/maps') if 'nvrtc' in line})"
    )
    output = stand_in.run(program, "sm_90", libraries="", XDG_CACHE_HOME=tmp_path)
    launched, libraries = output.splitlines()
    assert launched == "True"
    assert libraries.count(str(NVRTC.resolve())) == libraries.count("libnvrtc") == 2


@pytest.mark.parametrize(
    ("gpu", "driver", "target"),
    [
        (70, 13000, "sm_70"),
        (90, 12000, "sm_90"),  # a cubin needs only the driver's major release
        (990, 13000, "compute_121"),
        (88, 13000, "compute_87"),
        (88, 12040, "sm_87"),  # the driver could not read the PTX
    ],
)
def test_the_target_suits_the_gpu_and_the_driver(gpu, driver, target, stand_in):
    assert stand_in.run(LAUNCH, target, gpus=gpu, STAND_IN_VERSION=driver) == "True"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gpus": "37"}, ["cuda:0 (Stand-in sm_37)", "no longer supports sm_37"]),
        ({"STAND_IN_VERSION": 11080}, ["newer than the driver", "CUDA 11.8", "nvrtc-cu11"]),
        ({"gpus": "990", "STAND_IN_VERSION": 12040}, ["newer than the driver", "CUDA 12.4"]),
        ({"libraries": "/nowhere"}, ["NVRTC, was not found", "pip install 'upslope[cuda]'"]),
        ({"gpus": ""}, ["cuda cannot be used", "CUDA_VISIBLE_DEVICES"]),
    ],
)
def test_a_gpu_that_cannot_be_used_says_why(options, words, stand_in):
    listing = output_of(stand_in.start("-m", "upslope", "devices", **options))
    error = stand_in.run("print(error_of(lambda: up.ones(1, device='cuda')))", **options)
    assert all(word in listing for word in words), listing
    assert words[-1] in error


def test_one_gpu_serves_though_another_cannot(stand_in):
    output, errors = stand_in.start(
        "-m", "upslope", "devices", "--json", gpus="37,90"
    ).communicate()
    assert [each["name"] for each in json.loads(output) if "cuda" in each["name"]] == ["cuda:1"]
    assert "cuda:0 (Stand-in sm_37) cannot be used" in errors
    program = "print(up.tensor([1, 2], device='cuda:1').tolist())"
    assert stand_in.run(program, gpus="37,90") == "[1, 2]"


def test_a_broken_compiler_is_passed_over(stand_in, tmp_path):
    (tmp_path / "libnvrtc.so.13").write_text("cut short")
    shutil.copy(NVRTC / "libnvrtc.so.12", tmp_path)
    program = "print(error_of(lambda: up.ones(1, device='cuda').neg()))"
    error = stand_in.run(program, libraries=tmp_path)
    assert "libnvrtc.so.13 cannot be loaded" in error
    assert "libnvrtc-builtins.so.12" in error
    assert stand_in.run(program, libraries=f"{tmp_path}:{NVRTC}") == "None"


def test_the_cache_keeps_a_cubin_and_ptx_apart(stand_in, tmp_path):
    for driver, target in [(13000, "compute_87"), (12040, "sm_87")] * 2:
        options = {"gpus": 88, "STAND_IN_VERSION": driver, "XDG_CACHE_HOME": tmp_path}
        assert stand_in.run(LAUNCH, target, **options) == "True"
