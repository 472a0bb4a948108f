"""Runs the benchmarks: python run.py [NAME...]. docs/benchmarks.md has the method."""

import json
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import version

import bench_applications
import bench_cliffs
import bench_compile
import bench_dvpp
import bench_eager
import bench_jit
import bench_language
import bench_language_accuracy
import bench_models
import bench_precision
import bench_quantized
import bench_training
import upslope

SUITES: dict[str, Callable[[list[int]], object]] = {
    "models": bench_models.models,
    "held-out": bench_models.held_out,
    "loading": bench_models.loading,
    "serving": bench_models.serving,
    "many-cores": bench_models.many_cores,
    "applications": bench_applications.applications,
    "language": bench_language.language,
    "language-accuracy": bench_language_accuracy.language_accuracy,
    "avx2": bench_models.avx2,
    "precision": bench_precision.precision,
    "quantized": bench_quantized.quantized,
    "compile": bench_compile.compile_time,
    "autograd": bench_eager.autograd,
    "logsumexp": bench_eager.logsumexp,
    "jit": bench_jit.jit,
    "cliffs": bench_cliffs.cliffs,
    "training": bench_training.training,
    "training-opencl": bench_training.training_on_opencl,
    "ranks": bench_training.ranks,
    "dvpp": bench_dvpp.jpeg_to_class,
    "acl": lambda _: subprocess.check_call(bench_models.BUILD / "tests" / "acl_overhead"),
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(SUITES):
        sys.exit(f"no benchmark is named {', '.join(unknown)}; there are: {', '.join(SUITES)}")
    devices = subprocess.check_output([sys.executable, "-m", "upslope", "devices", "--json"])
    cpu = json.loads(devices)[0]
    print(f"{cpu['hardware']}, {cpu['threads']} threads, {cpu['simd']}")
    peers = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "openvino", "torch"))
    print(f"Upslope {upslope.__version__}, {peers}")
    for name in names or SUITES:
        print()
        SUITES[name](sorted({1, min(2, cpu["threads"]), cpu["threads"]}))


if __name__ == "__main__":
    main(sys.argv[1:])
