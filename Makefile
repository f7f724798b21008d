# Needs Python 3.11 or later with its headers, and a C compiler. Everything else goes into .venv.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: demo test clients lint simulate benchmark lock proto clean

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/python -m pytest $(TESTS)

clients: $(READY) .tools/clients/installed .tools/mpich .tools/openmpi
	SPUR_TEST_CLIENTS=.tools/clients SPUR_TEST_MPICH=.tools/mpich SPUR_TEST_OPEN_MPI=.tools/openmpi \
		$(BIN)/python -m pytest tests/clients

.tools/mpich .tools/openmpi:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge $(@F)

.tools/clients/installed:
	$(PYTHON) -m venv .tools/clients
	.tools/clients/bin/pip install --quiet submitit==1.5.4 dask-jobqueue==0.9.0 snakemake==9.27.2 \
		snakemake-executor-plugin-slurm==2.8.0
	touch $@

lint: $(READY)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

simulate: $(READY)
	$(BIN)/python -m spur.testing.simulator

# An editable install starts slowly, so this measures a real one.
benchmark:
	$(PYTHON) -m venv --clear .tools/benchmark
	.tools/benchmark/bin/pip install --quiet --constraint requirements-dev.lock . psutil
	.tools/benchmark/bin/pip uninstall --quiet --yes setuptools
	cp -r benchmarks examples .tools/benchmark/ && cd .tools/benchmark && bin/python -m benchmarks $(ARGS)

$(READY): pyproject.toml setup.py requirements-dev.lock $(wildcard csrc/*.[ch] bin/*)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.lock --editable .
	touch $@

lock: $(READY)
	$(BIN)/pip install --quiet uv
	echo '# Exact versions for development. `make lock` writes this file from pyproject.toml.' > requirements-dev.lock
	$(BIN)/uv pip compile --quiet pyproject.toml --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file .venv/lock.txt
	cat .venv/lock.txt >> requirements-dev.lock

proto: $(READY)
	$(BIN)/pip install --quiet 'betterproto2-compiler~=0.10.0' grpcio-tools
	PATH="$(CURDIR)/$(BIN):$$PATH" python -m grpc_tools.protoc -I proto proto/spur.proto \
		--python_betterproto2_out=spur/rpc/generated --python_betterproto2_opt=client_generation=none

clean:
	rm -rf .venv .tools build dist *.egg-info spur/plugins/select_cons_tres/*.so
