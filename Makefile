PYTHON ?= python3
BIN := .venv/bin
KIT ?= build/gpu-kit

.PHONY: demo test lint gpu gpu-kit mmpose

demo: .venv/export
	$(BIN)/slrdeploy demo

# The tests start many processes, and without bytecode each would compile the package anew.
test: lint
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

# The folders as pip installs them, inside the one package.
installed_shape = rm -rf $(1)/slrdeploy && mkdir -p $(1) && cp -R slrdeploy $(1) && \
  cp -R benchmarks export runtime training $(1)/slrdeploy/

# mypy does not follow the folder mapping of pyproject.toml, so it is shown the installed shape.
lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(call installed_shape,build/types)
	cd build/types && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p slrdeploy

# On any machine that has PyTorch and pytest. It needs no network, and installs only into build/gpu.
gpu:
	rm -rf build/gpu/site && $(call installed_shape,build/gpu/site)
	[ ! -d $(KIT)/wheels ] || $(PYTHON) -m pip install -q --no-index --no-deps --no-compile --target build/gpu/site $(KIT)/wheels/*
	PYTHONPATH=$(CURDIR)/build/gpu/site $(PYTHON) -P -m slrdeploy.benchmarks.gpu.run $(or $(OUT),build/gpu) --kit $(KIT) $(GPU)

# What `make gpu` needs on an offline x86-64 Linux machine with Python 3.12, PyTorch 2.11 and ONNX Runtime 1.30.
gpu-kit: .venv/export
	$(BIN)/python -P -m slrdeploy.benchmarks.gpu.kit $(KIT) $(CLIPS)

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

.venv/export: EXTRAS = export,openvino,serve
.venv/dev: EXTRAS = dev
.venv/export .venv/dev: pyproject.toml
	[ -x $(BIN)/python ] || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[$(EXTRAS)]"
	touch $@
