# Each target does its own set-up: system packages, then .venv, then the build.

PYTHON ?= python3
CLANG ?= 19
FUZZ_SECONDS ?= 600
GPU_PYTHON ?= 3.12
BIN := .venv/bin
PYTEST := UPSLOPE_REQUIRED_DEVICES=opencl $(BIN)/python -m pytest -q -rs
UPSLOPE := build/package/upslope/bin/upslope
APPLICATIONS := build/applications
CXX_FILES = $(shell find include src python tests examples benchmarks wheels -name '*.c' -o -name '*.cpp' -o -name '*.h')

.PHONY: build chat demo docs fashion test pytest-core pytest-rest test-arm test-frameworks sanitize fuzz lint format bench pretrained applications wheel wheels test-wheels gpu-bundle clean system-packages

build: build/build.ninja
	cmake --build build

demo: build build/demo/resnet50.onnx
	$(UPSLOPE) compile build/demo/resnet50.onnx -o build/demo/resnet50.om
	$(UPSLOPE) classify build/demo/resnet50.om examples/coffee.jpg --labels build/demo/config.json

chat: build .venv/chat.installed
	$(BIN)/python examples/chat.py $(ARGS)

# -W makes a broken link an error.
docs: build .venv/docs.installed
	@scripts/install-packages.sh doxygen
	$(BIN)/sphinx-build -q -W -E -j auto -c docs/site -d build/doctrees . build/site

fashion: build .venv/demo.installed
	@scripts/install-packages.sh dataset-fashion-mnist
	$(BIN)/python examples/fashion_mnist.py build/fashion

test: build .venv/test.installed
	@scripts/install-packages.sh ffmpeg ocl-icd-libopencl1 oclgrind openmpi-bin pocl-opencl-icd
	cmake --build build --target upslope_tests
	build/tests/upslope_tests --gtest_brief=1
	$(MAKE) -j2 --output-sync --no-print-directory pytest-core pytest-rest

# Two processes share the work. Importing upslope.torch adds members to Upslope's classes, so most
# tests must run without it.
APART := tests/cuda tests/gpu tests/torch_api
pytest-core:
	$(PYTEST) $(addprefix --ignore=,$(APART))
pytest-rest:
	$(PYTEST) $(APART)

# On three CPUs: with i8mm, with only the dot product, and with neither.
test-arm: system-packages
	@scripts/install-packages.sh g++-aarch64-linux-gnu libhwy-dev:arm64 qemu-user
	cmake -S tests/arm -B build/arm -G Ninja
	cmake --build build/arm
	for cpu in max cortex-a76 cortex-a53; do qemu-aarch64 -cpu $$cpu build/arm/arm_tests --gtest_brief=1 || exit; done

# Sanitizers keep freed memory, so resident memory says nothing; ASan finds leaks itself.
sanitize: build/asan/build.ninja build/tsan/build.ninja
	for folder in build/asan build/tsan; do \
	  cmake --build $$folder --target upslope_tests && \
	  $$folder/tests/upslope_tests --gtest_brief=1 --gtest_filter=-Acl.MemoryStaysFlat || exit; \
	done

fuzz: build build/asan/build.ninja .venv/test.installed
	cmake --build build/asan --target upslope_fuzzer
	PYTHONPATH=tests $(BIN)/python tests/fuzz/write_seeds.py build/fuzz
	printf '%s\n' $(or $(ONLY),om onnx caffe npy aipp flags) | xargs -P "$$(nproc)" -I {} \
	  env UPSLOPE_FUZZ={} build/asan/tests/upslope_fuzzer build/fuzz/{} -max_total_time=$(FUZZ_SECONDS) \
	  -timeout=30 -rss_limit_mb=4096 -artifact_prefix=build/fuzz/{}- -verbosity=0 -print_funcs=0 -close_fd_mask=2 -print_final_stats=1

# The tests that need the other frameworks, which are too large for CI.
test-frameworks: build .venv/test.installed .venv/frameworks.installed
	$(BIN)/python -m pytest -q -rs tests/frameworks

lint: .venv/lint.installed .venv/test.installed build build/lint/build.ninja
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/mypy benchmarks examples scripts wheels python/write_*.py
	cmake --build build/lint --target generated_headers
	@printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | xargs -P "$$(nproc)" -n 1 $(BIN)/clang-tidy --quiet -p build/lint

format: .venv/lint.installed
	@$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --select I --fix --quiet
	$(BIN)/ruff format

# llama.cpp takes minutes to build, so only the suites that use it install it.
bench: $(if $(filter language language-accuracy,$(or $(ONLY),language)),.venv/language.installed)
bench: build .venv/bench.installed $(if $(filter applications,$(or $(ONLY),applications)),$(APPLICATIONS)/installed)
	@scripts/install-packages.sh ocl-icd-libopencl1 openmpi-bin pocl-opencl-icd
	cmake --build build --target acl_overhead many_cores
	$(BIN)/python benchmarks/run.py $(ONLY)

pretrained: build .venv/bench.installed
	$(BIN)/python benchmarks/check_pretrained.py $(ONLY)

applications: build $(APPLICATIONS)/installed
	$(BIN)/python benchmarks/applications/driver.py $(ONLY)

wheels: build .venv/wheel.installed
	@scripts/install-packages.sh dpkg-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" python wheels/build_wheels.py $(ARCH)

test-wheels: build/demo/resnet50.onnx
	@scripts/install-packages.sh bubblewrap qemu-user
	$(BIN)/python wheels/check_wheels.py $(ARCH)

wheel: .venv/wheel.installed
	rm -rf build/wheel
	$(BIN)/python -m build --wheel --outdir build/wheel
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl

gpu-bundle: ARCH = $(shell uname -m)
gpu-bundle: wheels
	scripts/make-gpu-bundle.sh $(BIN)/python $(GPU_PYTHON)

clean:
	rm -rf build dist .venv

system-packages:
	@scripts/install-packages.sh $$(cat apt-packages.txt) python3-venv libgtest-dev

$(BIN)/python: | system-packages
	$(PYTHON) -m venv .venv

# One of pyproject.toml's dependency groups.
.PRECIOUS: .venv/%.installed
.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

# The applications' own environment. They depend on ONNX Runtime, which is moved out of it to a
# folder that only the reference runs see.
$(APPLICATIONS)/installed: PIP := $(APPLICATIONS)/venv/bin/python -m pip --quiet
$(APPLICATIONS)/installed: pyproject.toml | $(BIN)/python
	@scripts/install-packages.sh libgl1 libglib2.0-0
	$(BIN)/python -m venv $(@D)/venv
	$(PIP) install "pip>=25.1"
	$(PIP) install --group applications
	$(PIP) uninstall --yes onnxruntime
	$(PIP) install --upgrade --no-deps --target $(@D)/reference onnxruntime
	touch $@

# .venv then has the packages and the commands, straight from the build tree.
build/build.ninja: .venv/build.installed | system-packages
	cmake -S . -B build -G Ninja -DUPSLOPE_TESTS=ON -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"
	echo "$(CURDIR)/build/package" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/upslope.pth"
	ln -sf $(addprefix ../../$(dir $(UPSLOPE)),upslope atc npu-smi) $(BIN)

# clang-tidy needs each file's own flags, without GCC's precompiled headers or unity builds.
build/lint/build.ninja: .venv/build.installed | system-packages
	cmake -S . -B build/lint -G Ninja -DUPSLOPE_TESTS=ON -DUPSLOPE_FAST_BUILD=OFF \
	  -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"

SANITIZERS_asan := address,undefined,fuzzer-no-link
SANITIZERS_tsan := thread
build/%/build.ninja: .venv/build.installed | system-packages
	@scripts/install-packages.sh clang-$(CLANG) libclang-rt-$(CLANG)-dev llvm-$(CLANG)
	CC=clang-$(CLANG) CXX=clang++-$(CLANG) cmake -S . -B build/$* -G Ninja -DUPSLOPE_TESTS=ON \
	  -DUPSLOPE_PYTHON=OFF -DUPSLOPE_SANITIZERS=$(SANITIZERS_$*) -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"

build/demo/resnet50.onnx: | build .venv/demo.installed
	$(BIN)/python examples/resnet50.py build/demo
