#!/bin/sh
# Makes dist/gpu-bundle from the wheels: the package, the GPU tests and benchmark, and what they import.
# make-gpu-bundle.sh PYTHON VERSION, where VERSION is that of the Python on the GPU's machine.
set -eu
python=$1
version=$2
bundle=dist/gpu-bundle
packages=$bundle/packages
rm -rf "$bundle"
mkdir -p "$bundle/tests" "$bundle/benchmarks"

# NumPy and PyTorch are left to the machine: they would not fit.
install() {
  "$python" -m pip install --quiet --no-compile --no-deps --target "$packages" \
    --python-version "$version" --only-binary :all: "$@"
}
install --no-index --find-links dist --platform "manylinux_2_28_$(uname -m)" upslope
rm -r "${packages:?}/bin"
install iniconfig ml_dtypes onnx packaging pluggy protobuf pygments pytest safetensors typing_extensions
rm "$packages/upslope/lib/libupslope_runtime.so" "$packages"/pygments/lexers/_*_builtins.py
rm -rf "$packages/bin" "$packages/onnx/backend/test" "$packages/onnx/reference"
find "$packages/onnx" \( -name '*.cc' -o -name '*.h' \) -delete
find "$packages/onnx" "$packages/ml_dtypes" -name '*.so' -exec strip {} +

cp -r tests/*.py tests/frontends tests/gpu tests/operator_cases tests/ops tests/runtime \
  "$bundle/tests"
rm "$bundle/tests/conftest.py"
cp benchmarks/bench_gpu.py benchmarks/harness.py benchmarks/onnx_networks.py "$bundle/benchmarks"
find "$bundle" -name __pycache__ -prune -exec rm -r {} +

cat > "$bundle/run" <<END
#!/bin/sh
# run [DEVICE]. It needs Python $version with NumPy and PyTorch; set PYTHON if that is not python$version.
set -eu
cd "\$(dirname "\$0")"
python=\${PYTHON:-python$version}
device=\${1:-cuda}
export PYTHONPATH="\$PWD/packages:\$PWD/tests:\$PWD/benchmarks" PYTHONDONTWRITEBYTECODE=1
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 UPSLOPE_REQUIRED_DEVICES="\$device"
"\$python" -m upslope devices
status=0
"\$python" -m pytest -q -p no:cacheprovider -c /dev/null --confcutdir tests/gpu tests/gpu -k "\$device" || status=\$?
"\$python" benchmarks/bench_gpu.py "\$device"
exit "\$status"
END
chmod +x "$bundle/run"

mebibytes=$(du -sm "$bundle" | cut -f 1)
echo "$bundle has $mebibytes MiB"
test "$mebibytes" -lt 50
