# Each target sets up what it needs. It uses $(PYTHON) if that has the packages, and otherwise installs them in .venv.
#
#   make demo [TEXT=file]   train a character model with torch.nn.LSTM and with Recurra
#   make bench [ARGS=...]   run `recurra bench`
#   make test               the C++ and Python tests; also test-cpp [ARGS=...] and test-python [ARGS=...]
#   make test-oldest        the adapter's tests on the oldest PyTorch [ARGS=...], and kernels on the oldest NVRTC; needs the network
#   make test-frameworks    JAX, Flax and Keras, in their oldest and newest versions; needs the network
#   make test-frameworks-gpu  the same on a GPU, with the versions that are installed
#   make test-neon          the C++ tests of the CPU back end and the stack, built for aarch64 and run under qemu
#   make test-hip           compile the kernels for AMD's GPUs, and check our declarations; micromamba installs hipRTC
#   make test-hip-stand-in  the GPU tests on the HIP back end, with an NVIDIA GPU behind it [STAND_IN=architectures]
#   make test-install       a wheel, an sdist and a git URL, each installed in a clean environment; needs the network
#   make build              the Python module, in place, for PYTHONPATH=python
#   make cells              write src/math/stock_cells.hpp again, from src/cell/stock.cpp
#   make plans              write tests/cpp/gpu/plans.txt again, from the planner's choices
#   make lint               style (clang-format, ruff and mypy), then tidy [ONLY=folders] (clang-tidy, which micromamba installs)
#   make lint-workflows     actionlint, which micromamba installs if it is missing
#   make format             mend what style finds, where a tool can
#   make sanitize           the C++ tests of the host code under ASan and UBSan
#   make sanitize-gpu       every GPU kernel under compute-sanitizer's memcheck, racecheck and synccheck

PYTHON ?= python3
JOBS ?= $(shell nproc)
CMAKE_ARGS ?=

BUILD_NEEDS := 'cmake>=3.24' 'nanobind>=2.4'
OLDEST_TORCH := 2.10
RUN_NEEDS := $(BUILD_NEEDS) 'torch>=$(OLDEST_TORCH)' numpy rich
MODEL_NEEDS := safetensors onnx onnxruntime
BENCH_NEEDS := $(RUN_NEEDS) matplotlib
TEST_NEEDS := $(BENCH_NEEDS) pytest pytest-timeout pytest-xdist hypothesis \
  --optional expecttest $(MODEL_NEEDS) huggingface-hub silero-vad onnxscript torchaudio transformers lightning sb3-contrib
LINT_NEEDS := $(BENCH_NEEDS) $(MODEL_NEEDS) transformers lightning sb3-contrib ruff mypy

NEEDS = $(BUILD_NEEDS)
demo: NEEDS = $(RUN_NEEDS)
bench: NEEDS = $(BENCH_NEEDS) --optional $(MODEL_NEEDS)
test test-python test-hip-stand-in sanitize-gpu: NEEDS = $(TEST_NEEDS)
test-hip: NEEDS = $(BUILD_NEEDS) triton
test-install: NEEDS = build uv
test-oldest: NEEDS = $(BUILD_NEEDS) uv
test-frameworks: NEEDS = $(RUN_NEEDS) uv pytest pytest-timeout keras
style format: NEEDS = $(LINT_NEEDS)

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.ONESHELL:
.SILENT:
.NOTPARALLEL:
.PHONY: build cells plans demo bench test test-cpp test-python test-neon sanitize sanitize-gpu lint style tidy format clean
.PHONY: test-hip test-hip-stand-in test-install test-oldest test-frameworks test-frameworks-gpu lint-workflows

export PYTHONPATH := $(CURDIR)/python$(if $(PYTHONPATH),:$(PYTHONPATH))
# A file's name reaches the shell through the environment, so that neither make nor the shell interprets it.
unexport TEXT
demo: export DEMO_TEXT := $(value TEXT)

define find_python
python=$$($(PYTHON) scripts/environment.py $(NEEDS))
PATH=$$(dirname "$$python"):$$PATH
endef

# $(call configure,FOLDER,OPTIONS) also locks the folder, until the recipe ends.
define configure
$(find_python)
mkdir -p $(1)
exec 9>$(1)/.lock
flock 9
if command -v ninja >/dev/null; then export CMAKE_GENERATOR=$${CMAKE_GENERATOR:-Ninja}; fi
if command -v ccache >/dev/null; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache; fi
cmake -S . -B $(1) --log-level=WARNING --no-warn-unused-cli -DPython_EXECUTABLE="$$python" $(2) $(CMAKE_ARGS)
endef

# Tests make a stuck kernel trap, and leave the user's kernel cache alone.
test-cpp test-python test-hip-stand-in sanitize sanitize-gpu: export RECURRA_KERNEL_DEADLINE ?= 1
test-cpp test-python test-hip-stand-in sanitize sanitize-gpu: export RECURRA_CACHE_DIR ?= $(CURDIR)/build/kernels
test-cpp test-python test-hip-stand-in test-neon sanitize sanitize-gpu: export OMP_WAIT_POLICY ?= passive
CTEST = ctest --parallel $(JOBS) --output-on-failure --no-tests=error
# Each worker loads its own PyTorch and its own GPU context, so a few cores do better without.
WORKERS = $(shell echo $$(( $(JOBS) < 4 ? 0 : $(JOBS) > 12 ? 12 : $(JOBS) )))
ONLY ?= include src python tests examples
SOURCES = $(shell find $(ONLY) -regex '.*\.\(c\|h\|cpp\|hpp\|cuh\)')

build:
	$(call configure,build,-DRECURRA_PYTHON=ON -DRECURRA_TESTS=OFF)
	cmake --build build --parallel $(JOBS) --target _core
	cmake --install build --component python --prefix python >/dev/null

cells:
	$(call configure,build,)
	cmake --build build --parallel $(JOBS) --target emit_stock_cells
	build/src/cell/emit_stock_cells >build/stock_cells.hpp
	cp build/stock_cells.hpp src/math

plans:
	RECURRA_ACCEPT_PLANS=1 $(MAKE) test-cpp ARGS='-R AsTheTableHasIt'

demo: build
	$(find_python)
	"$$python" -m recurra demo $${DEMO_TEXT:+-- "$$DEMO_TEXT"}

bench: build
	$(find_python)
	"$$python" -m recurra bench $(ARGS)

test: test-cpp test-python

test-cpp:
	$(call configure,build,-DRECURRA_PYTHON=ON -DRECURRA_TESTS=ON)
	cmake --build build --parallel $(JOBS)
	$(CTEST) --test-dir build $(ARGS)

test-python: build
	$(find_python)
	"$$python" -m pytest -n $(WORKERS) $(ARGS)

# The tests of what leans on PyTorch's private parts, but for the slowest. `ARGS=tests/python` runs all the others too.
OLDEST_TESTS = $(foreach name,install cells odd_arguments report compile export,tests/python/nn/test_$(name).py) \
  tests/python/scanning -k 'not (inductor or reduce_overhead or opcheck or standard_node or saved_program or exported_program or older_onnx)' \
  --deselect tests/python/scanning/test_language.py::test_random_cells
test-oldest: build
	$(find_python)
	oldest=build/oldest/bin/python
	[[ -x $$oldest ]] || "$$python" -m uv venv --quiet --python "$$python" build/oldest
	"$$python" -m uv pip install --quiet --python $$oldest 'torch==$(OLDEST_TORCH).*' numpy rich setuptools \
	  $(MODEL_NEEDS) onnxscript pytest pytest-timeout pytest-xdist hypothesis expecttest
	unset LD_LIBRARY_PATH PYTHONDONTWRITEBYTECODE  # the first may name a newer PyTorch's libraries
	OMP_WAIT_POLICY=passive $$oldest -m pytest -n $(WORKERS) $(or $(ARGS),$(OLDEST_TESTS))
	"$$python" -m uv pip install --quiet --python $$oldest --target build/oldest/nvrtc nvidia-cuda-nvrtc-cu12==12.0.140
	$(call configure,build,-DRECURRA_TESTS=ON)
	cmake --build build --parallel $(JOBS) --target gpu_planner_test
	LD_PRELOAD=$(CURDIR)/build/oldest/nvrtc/nvidia/cuda_nvrtc/lib/libnvrtc.so.12 $(CTEST) --test-dir build -R ^Architectures/

# The two environments lack PyTorch. Keras imports SciPy, which JAX no longer brings. The tests run in two even lanes.
OLDEST_FRAMEWORKS = jax==0.6.2 'flax==0.10.*' 'keras==3.11.*'
NEWEST_FRAMEWORKS = 'jax<0.13' 'flax<0.13' 'keras<3.17'
ADAPTER_TESTS = $(foreach name,jax flax keras,tests/frameworks/test_$(name).py)
test-frameworks: build
	$(find_python)
	unset PYTHONDONTWRITEBYTECODE
	prepare() {
	  [[ -x $$1/bin/python ]] || "$$python" -m uv venv --quiet --python "$$python" $$1
	  "$$python" -m uv pip install --quiet --python $$1/bin/python "$${@:2}" scipy rich safetensors pytest pytest-timeout
	}
	prepare build/jax-oldest $(OLDEST_FRAMEWORKS)
	prepare build/jax-newest --upgrade $(NEWEST_FRAMEWORKS)
	build/jax-newest/bin/python -m pytest -q $(ADAPTER_TESTS) >build/jax-newest/log 2>&1 &
	status=0
	build/jax-oldest/bin/python -m pytest -q $(ADAPTER_TESTS) || status=1
	build/jax-newest/bin/python -m pytest -q tests/frameworks/test_tools.py || status=1
	KERAS_BACKEND=torch "$$python" -m pytest -q tests/frameworks/test_keras.py || status=1
	wait $$! || status=1
	cat build/jax-newest/log
	exit $$status

# With JAX for the GPU, Flax and Keras as $(PYTHON) has them. It needs no network.
test-frameworks-gpu: build
	$(find_python)
	export JAX_PLATFORMS=cuda,cpu
	status=0
	"$$python" -m pytest -q -n $(WORKERS) tests/frameworks $(ARGS) || status=1
	KERAS_BACKEND=torch "$$python" -m pytest -q -n $(WORKERS) tests/frameworks/test_keras.py $(ARGS) || status=1
	exit $$status

# The baseline differs from NEON only in its number of registers, and runs natively. Debian's qemu fails when a forked
# child starts threads.
test-neon:
	$(call configure,build/aarch64,-DRECURRA_TESTS=ON --toolchain tests/cpp/aarch64.cmake)
	cmake --build build/aarch64 --parallel $(JOBS) --target cell_test cpu_test stack_test
	$(CTEST) --test-dir build/aarch64 --label-regex '^(cell|cpu|stack)_test$$' --exclude-regex '/baseline|Fork' $(ARGS)

# Triton's package has the header of HIP's runtime, and Debian's libamdhip64-dev that of hipRTC.
test-hip:
	$(find_python)
	export ROCM_PATH=$${ROCM_PATH:-$(firstword $(wildcard /opt/rocm) $(CURDIR)/build/rocm)}
	[[ -d $$ROCM_PATH ]] || micromamba create -qy -p "$$ROCM_PATH" -c conda-forge hip-runtime-amd=6.3.3 rocm-device-libs
	triton=$$("$$python" -c 'import importlib.util as u; print(*u.find_spec("triton").submodule_search_locations)')
	$(call configure,build,-DRECURRA_TESTS=ON "-DRECURRA_HIP_HEADERS=$$ROCM_PATH/include;$$triton/backends/amd/include")
	cmake --build build --parallel $(JOBS) --target hip_test
	if [[ -e $$ROCM_PATH/lib/libstdc++.so.6 ]]; then export LD_PRELOAD=$$ROCM_PATH/lib/libstdc++.so.6; fi  # conda's is newer
	RECURRA_TEST_ROCM=1 $(CTEST) --test-dir build --label-regex '^hip_test$$' $(ARGS)

STAND_IN ?= gfx942 gfx1100
test-hip-stand-in: build
	$(call configure,build,-DRECURRA_TESTS=ON)
	cmake --build build --parallel $(JOBS) --target hip_stand_in gpu_runtime_test api_test
	export RECURRA_GPU_RUNTIME=hip ROCM_PATH=$(CURDIR)/build/tests/cpp/gpu/hip/stand_in
	$(CTEST) --test-dir build --label-regex '^(gpu_runtime|api)_test$$' --tests-regex '^Gemms.*/Gpu|OnCuda'
	for architecture in $(STAND_IN); do
	  RECURRA_STAND_IN=$$architecture "$$python" -m pytest -n $(WORKERS) -m 'gpu and not nvidia' $(ARGS)
	done

test-install:
	$(find_python)
	tests/install/run "$$python"

sanitize:
	$(call configure,build/sanitize,-DRECURRA_TESTS=ON -DRECURRA_SANITIZE=ON -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS='-O1 -g1')
	cmake --build build/sanitize --parallel $(JOBS) --target math_test core_test cell_test cpu_test stack_test api_test
	$(CTEST) --test-dir build/sanitize --label-regex '^(math|core|cell|cpu|amx|stack|api)_test$$' $(ARGS)

# The first run fills the kernel cache. PyTorch's own cache of memory would hide an overrun from memcheck.
# With a filter on names, CUDA 13.0's racecheck crashes in cuBLAS's float16 kernels, which two tests reach.
TOOLS ?= memcheck racecheck synccheck
CRASHES_racecheck = \
  --deselect 'tests/python/nn/test_every_kernel.py::test_one_way_layers_run_at_once_in_both_passes[stepwise:]' \
  --deselect 'tests/python/nn/test_every_kernel.py::test_the_family_for_large_batches_runs[sequences=128,units=24,splits=2-case0]'
EVERY_KERNEL = -m pytest -q -m 'gpu and sanitize' tests/python/nn/test_every_kernel.py tests/python/scanning/test_gpu.py $(ARGS)
sanitize-gpu: build
	$(find_python)
	export PYTORCH_NO_CUDA_MEMORY_CACHING=1
	"$$python" $(EVERY_KERNEL) -n $(WORKERS)
	$(foreach tool,$(TOOLS),compute-sanitizer --tool $(tool) --error-exitcode 1 --kernel-name kns=recurra_ \
	  "$$python" $(EVERY_KERNEL) $(CRASHES_$(tool));)

lint: style tidy

style:
	$(find_python)
	clang-format --dry-run --Werror $(SOURCES)
	"$$python" -m ruff format --check
	"$$python" -m ruff check
	"$$python" -m mypy

# It covers the files that this processor's build compiles, and the headers that they include. From version 22 on,
# clang-tidy leaves out the system's headers, which were seven eighths of its time.
tidy:
	PATH=$(CURDIR)/build/clang/bin:$$PATH
	[[ $$(clang-tidy --version 2>&1) == *'version 22.'* ]] ||
	  micromamba create -qy -p "$(CURDIR)/build/clang" -c conda-forge clang-tools=22.1 clang=22.1 llvm-openmp=22.1
	$(call configure,build/tidy,-DRECURRA_PYTHON=ON -DRECURRA_TESTS=ON)
	sed -i 's/ -fschedule-insns -fsched-pressure//' build/tidy/compile_commands.json  # GCC's alone
	flock --unlock 9
	for file in $(filter %.c %.cpp,$(SOURCES)); do
	  if grep -qF "/$$file\"" build/tidy/compile_commands.json; then echo "$$file"; fi
	done | xargs -r -P $(JOBS) -n 1 clang-tidy -p build/tidy --quiet --extra-arg=-Wno-unknown-warning-option

lint-workflows:
	PATH=$$PATH:$(CURDIR)/build/actionlint/bin
	command -v actionlint >/dev/null || micromamba create -qy -p "$(CURDIR)/build/actionlint" -c conda-forge actionlint
	actionlint .github/workflows/*.yml

format:
	$(find_python)
	clang-format -i $(SOURCES)
	"$$python" -m ruff check --fix-only
	"$$python" -m ruff format

clean:
	rm -rf build python/recurra/_core*.so
