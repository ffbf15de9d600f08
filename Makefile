# Each target installs what it needs, and uv finds or fetches the Python that .python-version names.
UV := $(or $(shell command -v uv),.uv/bin/uv)
RUN := $(UV) run --locked
FULL := $(RUN) --extra vllm --extra cpu --extra ablate --group consumers
# A plain install gets another major version of tokenizers, and no torch, so it is tested apart.
BASE := UV_PROJECT_ENVIRONMENT=.venv-base $(RUN) --group base
# uv compiles nothing ahead, so without a cache of bytecode every import of torch would be slow.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo slurm-demo ablate-demo test lint bench faults docs

demo: $(UV)
	$(RUN) --extra cpu kletter demo

slurm-demo: $(UV)
	$(RUN) --extra cpu slurm/demo.sh

ablate-demo: $(UV)
	mkdir -p ablate-demo && cp templates/ablate-demo/* ablate-demo
	$(RUN) --extra ablate sh -c 'cd ablate-demo && python make_data.py && kletter ablate ablate.toml'

test: $(UV)
	UV_PROJECT_ENVIRONMENT=.venv-comet $(UV) sync --locked --no-dev --extra comet
	$(BASE) pytest -q -n 2 tests/text tests/corpus/test_formats.py tests/corpus/test_choosing.py tests/engines/test_openai.py
	$(FULL) pytest -q -n 3 --dist worksteal

lint: $(UV)
	$(FULL) ruff check
	$(FULL) ruff format --check
	$(FULL) mypy
	$(FULL) lint-imports --no-cache

bench: $(UV)
	for name in ceiling fullness paper_scale scaling many_shards many_clusters verify checks repair proxy score_memory teacher_speed storage cascade; do \
	  $(BASE) python -m benchmarks.$$name || exit; done
	for name in ceiling peer choosing peer_filters chrf teacher; do $(FULL) python -m benchmarks.$$name || exit; done

faults: $(UV)
	$(BASE) python -m tests.faults.campaign

docs: $(UV)
	$(RUN) python -m docs.configuration >docs/configuration.md

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv
