# The tests, the linters, the benchmark and the demo.

# Each test/unit/*_test.c is a cmocka program. It links with the other files of its folder and
# with the code that calls no PostgreSQL function. UNIT=NAME runs NAME_test.c alone.
comma := ,
ifdef SANITIZE
UNIT_DIR := $(OBJ_DIR)-$(subst $(comma),-,$(SANITIZE))
UNIT_FLAGS := -O1 -UNDEBUG -U_FORTIFY_SOURCE -fsanitize=$(SANITIZE) -fno-sanitize-recover=all
$(eval $(call object_rules,$(UNIT_DIR),$$(UNIT_FLAGS)))
else
UNIT_DIR := $(OBJ_DIR)
endif
UNIT ?= *
UNIT_PROGRAMS := $(patsubst %.c,$(UNIT_DIR)/%,$(sort $(wildcard test/unit/$(UNIT)_test.c)))
UNIT_SOURCES := $(filter extension/split/% extension/program/% extension/host/%,$(SOURCES)) \
	$(filter-out %_test.c,$(wildcard test/unit/*.c))

$(UNIT_DIR)/libunit.a: $(UNIT_SOURCES:%.c=$(UNIT_DIR)/%.o)
	@rm -f $@
	$(AR) crs $@ $^

$(UNIT_PROGRAMS): %: %.o $(UNIT_DIR)/libunit.a
	$(CC) $(UNIT_FLAGS) $^ -L$(pkglibdir) -lpgcommon -lpgport -lcmocka -lm -pthread -o $@

test-unit: $(UNIT_PROGRAMS)
	@set -e; for program in $^; do echo "$$program"; "$$program"; done

# A library that stands in for other extensions. Only stage-postgres installs it, into its copy.
NEIGHBOUR_SOURCES := $(wildcard test/neighbour/*.c)
$(OBJ_DIR)/neighbour.so: $(NEIGHBOUR_SOURCES:%.c=$(OBJ_DIR)/%.o)
	$(CC) -shared $^ -o $@

stage-neighbour: $(OBJ_DIR)/neighbour.so
	$(INSTALL_SHLIB) $< '$(or $(DESTDIR),$(error $@ needs DESTDIR))$(pkglibdir)/'

WITH_CLUSTER = PG_CONFIG='$(PG_CONFIG)' test/harness/with-cluster
RUN_PYTHON = test/harness/run-python

# SUITES='regress cases' picks among those of test/harness/sql-suites.
test-sql: $(shlib) emulator
	$(WITH_CLUSTER) --emulator -- sql-suites $(SUITES)

test-sanitized: | build/include/xlocale.h
	$(MAKE) test-unit SANITIZE=address,undefined
	$(MAKE) test-unit SANITIZE=thread

# The SQL suites take longest and keep one core busy, so they start first, and the rest run beside.
ON_ALL_CORES = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
test:
	test/harness/install-packages git pgbouncer
	$(MAKE) $(ON_ALL_CORES) $(shlib) emulator
	$(MAKE) $(ON_ALL_CORES) --output-sync test-sql test-unit test-device test-sanitized

soak:
	test/harness/install-packages valgrind
	SOAK=1 $(MAKE) test
	$(WITH_CLUSTER) --emulator --valgrind -- sql-suites regress isolation
	PG_CONFIG='$(PG_CONFIG)' $(RUN_PYTHON) -m differential planted
	$(MAKE) test-platforms
	$(MAKE) test-packages

# PLATFORMS='clang arm64' picks among those of test/platforms/try-platforms.
test-platforms:
	MAKEFLAGS= test/platforms/try-platforms $(PLATFORMS)

test-packages: dist
	test/harness/install-packages debootstrap
	test/packaging/try-installs $(TARBALL) $(NVCC)

demo:
	@$(WITH_CLUSTER) -c shared_buffers=1GB -- test/harness/demo

# BENCH holds the options: make bench BENCH=--help. Loaded data stays in BENCH_DATA for the next run.
BENCH_DATA ?= /var/tmp/split_exec-bench-$(shell id -u)-pg$(PG_MAJOR)
SHARED_BUFFERS ?= 4GB
bench:
	@$(WITH_CLUSTER) --keep '$(BENCH_DATA)' -c shared_buffers=$(SHARED_BUFFERS) \
		-c max_wal_size=4GB -- run-python -m bench $(BENCH)

build/bandwidth: test/bench/bandwidth.cu
	@mkdir -p $(@D)
	nvcc -O2 $(if $(WERROR),-Werror all-warnings) $< -o $@

gpu-check: build/bandwidth build/device_programs_test
	PG_CONFIG='$(PG_CONFIG)' test/harness/gpu-check $(BENCH)

bundle: build/bandwidth build/device_programs_test
	PG_CONFIG='$(PG_CONFIG)' test/harness/bundle .bundle/split_exec.tar.xz

# One target for each file that clang-tidy reads, so that make -j spreads them.
PROJECT_FILES = $(wildcard $(shell git ls-files --cached --others --exclude-standard))
TIDY := $(addprefix tidy/,$(SOURCES) $(NEIGHBOUR_SOURCES) $(wildcard test/unit/*.c test/emulator/*.c))
$(TIDY): tidy/%: | build/include/xlocale.h
	clang-tidy --quiet $* -- -std=gnu11 -fno-caret-diagnostics -isystem $(includedir_server) \
		$(CPPFLAGS)

lint-format:
	clang-format --dry-run --Werror $(filter %.c %.h %.cu %.cuh %.cpp %.hpp,$(PROJECT_FILES))

lint-scripts:
	shellcheck $$(git grep --untracked -lE '^#!.*sh$$') test/packaging/steps.sh
	$(RUN_PYTHON) -m ruff check test
	$(RUN_PYTHON) -m ruff format --check test
	$(RUN_PYTHON) -m mypy --config-file test/pyproject.toml test

lint: lint-format lint-scripts lint-device $(TIDY)

.PHONY: test-unit test-sanitized test-sql test soak test-platforms test-packages demo bench \
	gpu-check bundle stage-neighbour lint lint-format lint-scripts $(TIDY)
