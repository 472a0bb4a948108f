"""Runs the benchmarks: python run.py [NAME...]. docs/benchmarks.md has the method."""

import json
import subprocess
import sys
from importlib.metadata import version

import bench_eager
import bench_models
import upslope

SUITES = {
    "models": bench_models.main,
    "autograd": bench_eager.autograd,
    "logsumexp": bench_eager.logsumexp,
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(SUITES):
        sys.exit(f"no benchmark is named {', '.join(unknown)}; there are: {', '.join(SUITES)}")
    devices = subprocess.check_output([sys.executable, "-m", "upslope", "devices", "--json"])
    cpu = json.loads(devices)[0]
    print(f"{cpu['hardware']}, {cpu['threads']} threads, {cpu['simd']}")
    print(
        f"Upslope {upslope.__version__}, ONNX Runtime {version('onnxruntime')}, PyTorch {version('torch')}"
    )
    for name in names or SUITES:
        print()
        SUITES[name](sorted({1, min(2, cpu["threads"]), cpu["threads"]}))


if __name__ == "__main__":
    main(sys.argv[1:])
