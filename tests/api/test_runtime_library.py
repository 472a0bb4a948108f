"""libupslope_runtime serves .om files to C and C++ programs, with none of the other libraries."""

import subprocess
from pathlib import Path

import onnx
import pytest

import upslope
from support import make_model, node

PACKAGE = Path(upslope.__path__[0])

SERVICE = r"""
#include <upslope/upslope.h>
#include <cstdio>

int main(int, char** arguments) try {
  const upslope::Model model(arguments[1]);
  std::printf("%g\n", upslope::sum(model.run({{"x", upslope::ones({2, 3})}})[0]).item());
} catch (const upslope::Error& error) {
  std::puts(error.what());
}
"""

C_SERVICE = r"""
#include <acl/acl.h>
#include <stdio.h>

static aclmdlDataset* dataset_of(void** memory) {
  aclmdlDataset* dataset = aclmdlCreateDataset();
  aclrtMalloc(memory, 24, ACL_MEM_MALLOC_NORMAL_ONLY);
  aclmdlAddDatasetBuffer(dataset, aclCreateDataBuffer(*memory, 24));
  return dataset;
}

int main(int count, char** arguments) {
  float values[6] = {1, 2, 3, 4, 5, 6};
  void *x, *y;
  uint32_t model;
  if (aclInit(NULL) || aclrtSetDevice(0) || aclmdlLoadFromFile(arguments[1], &model)) return 1;
  aclmdlDataset *inputs = dataset_of(&x), *outputs = dataset_of(&y);
  if (aclrtMemcpy(x, 24, values, 24, ACL_MEMCPY_HOST_TO_DEVICE) ||
      aclmdlExecute(model, inputs, outputs) ||
      aclrtMemcpy(values, 24, y, 24, ACL_MEMCPY_DEVICE_TO_HOST)) return 1;
  printf("%g\n", values[5]);
}
"""

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(services LANGUAGES C CXX)
find_package(upslope REQUIRED)
link_libraries(upslope::runtime)
add_executable(service service.cpp)
add_executable(c_service service.c)
"""


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    folder = tmp_path_factory.mktemp("services")
    for name, text in {
        "CMakeLists.txt": PROJECT,
        "service.cpp": SERVICE,
        "service.c": C_SERVICE,
    }.items():
        (folder / name).write_text(text)
    subprocess.check_call(["cmake", "-GNinja", ".", f"-DCMAKE_PREFIX_PATH={PACKAGE}"], cwd=folder)
    subprocess.check_call(["cmake", "--build", folder])
    return folder


def output_of(*command):
    return subprocess.check_output(command, text=True)


def test_it_runs_a_model_from_c_and_from_cpp(services, doubler):
    assert output_of(services / "service", doubler) == "12\n"
    assert output_of(services / "c_service", doubler) == "12\n"


def test_it_needs_no_parser_and_no_codec(services):
    libraries = output_of("ldd", services / "c_service")
    assert "libupslope_runtime.so" in libraries
    for name in ("libupslope.so", "protobuf", "jpeg", "png", "webp", "exif", "zip", "yuv"):
        assert name not in libraries


def test_it_asks_for_an_onnx_file_to_be_compiled(services, tmp_path):
    onnx.save(make_model([node("Add", "x x")], {"x": [2, 3]}), tmp_path / "m.onnx")
    assert "run `upslope compile`" in output_of(services / "service", tmp_path / "m.onnx")
