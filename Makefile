PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu mmpose

demo: .venv/export
	$(BIN)/slrdeploy demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

# mypy does not follow the folder mapping of pyproject.toml, so it is shown the installed shape.
lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/types && mkdir -p build/types
	cp -R slrdeploy build/types/ && cp -R benchmarks export runtime training build/types/slrdeploy/
	cd build/types && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p slrdeploy

# On a machine with an NVIDIA GPU, in whatever environment holds slrdeploy and pytest there.
gpu:
	$(PYTHON) -m pytest -q -rsP -m gpu tests/test_gpu.py
	mkdir -p build/gpu && cd build/gpu && for model in stamf cbam-bilstm; do \
	  { [ -e $$model.pt ] || $(PYTHON) -m slrdeploy init $$model -o $$model.pt; } && \
	  $(PYTHON) -m slrdeploy export $$model.pt -o $$model && \
	  $(PYTHON) -m slrdeploy bench -m $$model --json $$model.json $(BENCH) || exit; done

# The real mmpose and mmdeploy, as the tests' reference. Their pins clash with today's libraries, so they get an
# environment of their own, which sees this one's torch.
mmpose: .venv-mmpose/done
.venv-mmpose/done: | .venv/dev
	$(PYTHON) -m venv .venv-mmpose
	$(BIN)/python -c "import site; print(site.getsitepackages()[0])" \
	  > "$$(.venv-mmpose/bin/python -c 'import site; print(site.getsitepackages()[0])')/main.pth"
	.venv-mmpose/bin/pip install -q 'setuptools<81' addict yapf termcolor json-tricks munkres aenum multiprocess \
	  prettytable pandas pycocotools scipy shapely terminaltables six
	.venv-mmpose/bin/pip install -q --no-deps mmpose==1.3.2 mmdeploy==1.3.1 mmcv-lite==2.1.0 mmengine==0.10.7 mmdet==3.3.0
	touch $@

.venv/export: EXTRAS = export,openvino
.venv/dev: EXTRAS = dev
.venv/export .venv/dev: pyproject.toml
	[ -x $(BIN)/python ] || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[$(EXTRAS)]"
	touch $@
