PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Four workers even on two cores, as many tests wait for leases, servers and other processes.
PYTEST = $(BIN)/pytest -q -n 4 --dist worksteal
# On one loop, and without the plugins, which have no interpreted form.
INTERPRETED = REACTOR_PURE=1 $(PYTEST) -m "not tooling" -k "not asyncio" --reactor-transport nio
CORE_TESTS = $(addprefix tests/,base core locks net tasks threads)
LINUX := $(filter Linux,$(shell uname -s))
# The name came with liburing 2.3, the oldest that will do.
LIBURING := $(shell echo 'void *f = io_uring_submit_and_get_events;' | \
	$(CC) $(CPPFLAGS) -D_GNU_SOURCE -include liburing.h -fsyntax-only -xc - 2>/dev/null && echo yes)
PLUGINS = $(if $(LINUX),./src/transports/epoll $(if $(LIBURING),./src/transports/uring))
LEFT_OUT = $(if $(LIBURING),,$(LINUX))
HEADLINE = ask ask-wait gather gather-own ask-chain tell tell-async ring spawn echo echo-1 echo-64k idle-actor idle-connection
SANITIZED = reactor.testing.conformance $(addprefix tests/,core threads locks tasks transport codecs \
	om store processes cluster cli/test_top.py)
SOURCES = pyproject.toml setup.py $(shell find src -name build -prune -o -type f \
	\( -name '*.py' -o -name '*.px[di]' -o -name '*.py[xi]' -o -name '*.toml' \) -print)

.PHONY: run test test-compiled test-interpreted test-tooling dist test-dist api lint bench clean
.PHONY: test-interpreted-core test-interpreted-rest soak limits fuzz asan

run: $(VENV)/installed
	$(if $(LEFT_OUT),@echo "The uring transport is left out: it needs liburing 2.3 or later (liburing-dev).")
	$(BIN)/reactor transports
	$(BIN)/reactor bench --quick $(HEADLINE)

test: test-compiled test-interpreted-core test-tooling
	@$(BIN)/python tests/support/programs.py

test-compiled test-interpreted-core test-interpreted-rest test-tooling: .tools/programs/tried

# Once. To try again, remove .tools/programs.
.tools/programs/tried: tests/support/programs.py | $(VENV)/extra-test
	-@$(BIN)/python -m tests.support.fetch_programs
	@mkdir -p $(@D) && touch $@

test-compiled: $(VENV)/extra-test
	REACTOR_PURE=0 $(PYTEST) -m "not tooling" $(PYTEST_ARGS)

# `make test` has only the first part, which keeps it short. CI runs both.
test-interpreted: test-interpreted-core test-interpreted-rest

test-interpreted-core: $(VENV)/extra-test
	$(INTERPRETED) $(CORE_TESTS) $(PYTEST_ARGS)

test-interpreted-rest: $(VENV)/extra-test
	$(INTERPRETED) $(addprefix --ignore=,$(CORE_TESTS)) $(PYTEST_ARGS)

test-tooling: $(VENV)/extra-test $(VENV)/extra-tooling
	REACTOR_PURE=0 $(PYTEST) -m tooling $(PYTEST_ARGS)

# Each wheel is built from its sdist. The one with no compiled code is kept apart, or pip would
# take it in place of compiling wherever no other wheel fits.
dist: | $(BIN)/pip
	rm -rf dist
	$(BIN)/pip install -q build
	for each in . $(PLUGINS); do REACTOR_PURE=0 $(BIN)/python -m build -o dist $$each || exit; done
	REACTOR_PURE=1 $(BIN)/python -m build -o dist/pure .

# Installs what `make dist` built, once for each extra. It takes several minutes.
test-dist: $(VENV)/extra-test
	$(PYTEST) tests/project/dist_matrix.py $(PYTEST_ARGS)

api: $(VENV)/extra-tooling
	$(BIN)/python docs/build_api.py

lint: $(VENV)/extra-tooling
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	PYTHONPATH=src:src/transports/nio REACTOR_PURE=1 $(BIN)/lint-imports --no-cache

bench: $(VENV)/extra-test $(VENV)/extra-bench
	$(BIN)/python bench/compare.py $(ARGS)
	$(BIN)/pytest -q bench $(PYTEST_ARGS)
	$(BIN)/python bench/core/churn.py $(CYCLES)
	$(BIN)/python bench/inspection/snapshot.py $(CYCLES)
	$(BIN)/python bench/metrics/scrape.py $(CYCLES)
	$(BIN)/python bench/overload/twice_the_load.py $(SECONDS_OF_OVERLOAD)

soak: $(VENV)/extra-test
	$(BIN)/python bench/soak.py $(ARGS)

limits: $(VENV)/extra-test
	$(BIN)/python bench/limits.py $(ARGS)

# Interpreted, since atheris sees only the branches of Python code.
fuzz: $(VENV)/extra-test
	$(BIN)/pip install -q atheris
	REACTOR_PURE=1 $(BIN)/python -m tests.fuzz $(ARGS)

# In a build directory of its own, or setuptools would take the ordinary modules for up to date.
# The reports go to files, so that one from a child process counts too. curl hangs when
# the sanitizer is preloaded.
asan:
	mkdir -p build/asan && rm -f build/asan/report.*
	printf '[build]\nbuild_base = build/asan\n' > build/asan/setup.cfg
	DIST_EXTRA_CONFIG="$(CURDIR)/build/asan/setup.cfg" CFLAGS="-O0 -fsanitize=address" \
		$(MAKE) VENV=.venv-asan .venv-asan/extra-test
	export LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) PYTHONMALLOC=malloc REACTOR_PURE=0 \
		ASAN_OPTIONS="detect_leaks=0:malloc_context_size=6:log_path='$(CURDIR)/build/asan/report'"; \
		.venv-asan/bin/python -m tests.fuzz --replay 200 && \
		.venv-asan/bin/pytest -q -m "not tooling" -k "not curl" --timeout 600 $(SANITIZED); \
		status=$$?; ! grep -s "" build/asan/report.* && exit $$status

clean:
	rm -rf $(VENV) dist build src/transports/*/build

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# A real install, not an editable one: the tests see what users get.
$(VENV)/installed: $(SOURCES) | $(BIN)/pip
	@echo "Compiling and installing into $(VENV); the first time takes a few minutes."
	REACTOR_PURE=0 $(BIN)/pip install -q . $(PLUGINS)
	@touch $@

# By name, which pip finds installed, so that nothing is built again.
$(VENV)/extra-%: $(VENV)/installed
	$(BIN)/pip install -q "reactor-actors[$*]"
	@touch $@
