PYTHON ?= python3
BIN := .venv/bin
CUDA_WHEELS := nvidia-cuda-nvcc==13.5.37 nvidia-nvvm==13.5.79 nvidia-cuda-crt==13.5.79 nvidia-cuda-runtime==13.5.76 \
  nvidia-cuda-cccl==13.3.5.0.6 nvidia-nccl-cu12

.PHONY: demo test test-all lint docs pictures bench bench-gpu ptx clean

demo: .venv/base.installed
	$(BIN)/rackvet demo -o demo-report.html
	@echo "The same report as a page: demo-report.html"

test: TIER := -m 'not slow'
test test-all: .venv/test.installed
	@$(BIN)/python -m compileall -qq src plugins # the tests start rackvet hundreds of times
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile $(TIER) $(ARGS)

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH="$(abspath $(BIN)):$$PATH" ansible-lint -q --offline --strict --profile production playbooks examples/maintenance

docs: .venv/base.installed
	$(BIN)/python -m tests.support.manual > docs/checks.md

pictures: .venv/test.installed
	$(BIN)/python -m tests.support.pictures

bench: .venv/test.installed
	-@$(BIN)/python -m compileall -qq src plugins .venv/lib >/dev/null # as an install by pip leaves them
	$(BIN)/python -m benchmarks.scale $(ARGS)

bench-gpu: .venv/base.installed
	$(BIN)/python -m benchmarks.gpu $(ARGS)

ptx: .venv/cuda/installed
	$(BIN)/python -m tests.support.ptx

clean:
	rm -rf .venv dist demo-report.html

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# NVIDIA's compiler, assembler and headers. They need no GPU.
.venv/cuda/installed: | $(BIN)/pip
	$(BIN)/pip install --quiet --upgrade --target .venv/cuda $(CUDA_WHEELS)
	touch $@

.venv/base.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
