# Builds the extension with PGXS. cuda/cuda.mk adds the GPU service and its emulator;
# test/harness/harness.mk adds the tests, the linters, the benchmark and the demo.
#
#   PG_CONFIG=PATH   the PostgreSQL to build against
#   CC=COMPILER      GCC 11 or later, or Clang 14 or later
#   OPTIMIZE=FLAG    -O3 by default, which vectorizes the hot loops
#   WERROR=1         warnings are errors
#   ASSERTS=1        checks invariants with assert(), at some cost in speed
#   SANITIZE=LIST    for test-unit: address,undefined or thread

PG_CONFIG ?= pg_config
# These goals work on a new machine, so their packages must be there before PGXS is read.
ifneq ($(filter demo test soak test-platforms bench gpu-check bundle,$(MAKECMDGOALS)),)
$(shell PG_CONFIG='$(PG_CONFIG)' test/harness/install-packages >&2)
endif
PG_MAJOR := $(shell $(PG_CONFIG) --version | sed -E 's/PostgreSQL ([0-9]+).*/\1/')
ifeq ($(PG_MAJOR),)
$(error "$(PG_CONFIG)" does not run: install PostgreSQL's server headers, or set PG_CONFIG)
endif

EXTENSION = split_exec
MODULE_big = split_exec
DATA = $(wildcard sql/split_exec--*.sql)

SOURCES := $(sort $(wildcard extension/*.c extension/*/*.c extension/*/*/*.c))
OBJ_DIR := build/pg$(PG_MAJOR)
OBJS = $(SOURCES:%.c=$(OBJ_DIR)/%.o)

# Both suites start in a database that already has the extension.
REGRESS = $(sort $(basename $(notdir $(filter-out $(DATA),$(wildcard sql/*.sql)))))
REGRESS_OPTS = --load-extension=split_exec --encoding=UTF8
ISOLATION = $(sort $(basename $(notdir $(wildcard test/isolation/specs/*.spec))))
ISOLATION_OPTS = $(REGRESS_OPTS) --inputdir=test/isolation

PG_CPPFLAGS = -Iextension -idirafter build/include $(if $(ASSERTS),,-DNDEBUG)
OPTIMIZE ?= -O3
# Fused multiply-add would round floats differently from PostgreSQL.
PG_CFLAGS = -std=gnu11 $(OPTIMIZE) -ffp-contract=off -pthread -fno-semantic-interposition \
	-Wno-declaration-after-statement $(if $(WERROR),-Werror)
# PGXS hides our symbols from 16 on. On 15, -Bsymbolic keeps the server's from replacing them.
SHLIB_LINK = -pthread -lm -Wl,-Bsymbolic
EXTRA_CLEAN = build

override with_llvm = no
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# conda-forge's PostgreSQL names a newer compiler that it does not install, and expects
# <xlocale.h>.
ifneq ($(findstring conda,$(CC)),)
CC = gcc
override CFLAGS := $(filter-out -Wmissing-variable-declarations,$(CFLAGS))
endif
# PGXS and the headers are set up for the compiler that built the server, which is seldom Clang.
# Nor does Clang know "#pragma GCC ivdep", which is only a hint.
ifneq ($(findstring clang,$(CC)),)
override CFLAGS += -Wno-unknown-warning-option -Wno-ignored-optimization-argument \
	-Wno-ignored-attributes -Wno-unknown-pragmas
endif
build/include/xlocale.h:
	@mkdir -p $(@D)
	@echo '#include <locale.h>' >$@

# $(call record,TEXT) rewrites the target only when TEXT changes, so that what depends on it is
# rebuilt for other flags or another PostgreSQL.
record = @mkdir -p $(@D); echo '$(subst ',,$(1))' | cmp -s - $@ || echo '$(subst ',,$(1))' >$@

# $(call object_rules,DIR,FLAGS) compiles any source into DIR.
define object_rules
$(1)/flags: FORCE
	$$(call record,$$(CC) $$(filter-out -Werror,$$(CFLAGS)) $$(CPPFLAGS) $(2))
$(1)/%.o: %.c $(1)/flags | build/include/xlocale.h
	@mkdir -p $$(@D)
	$$(CC) $$(CFLAGS) $$(CPPFLAGS) $(2) -MMD -MP -c $$< -o $$@
-include $(shell find $(1) -name '*.d' 2>/dev/null)
endef
$(eval $(call object_rules,$(OBJ_DIR),))

build/linked-objects: FORCE
	$(call record,$(OBJS))
$(shlib): build/linked-objects

# Everything but the GPU service.
install-extension: install-lib installdirs
	$(INSTALL_DATA) $(EXTENSION).control $(DATA) '$(DESTDIR)$(datadir)/extension/'

# The last commit, as a release's tarball.
VERSION = $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(EXTENSION).control)
TARBALL = build/$(EXTENSION)-$(VERSION).tar.gz
dist:
	@mkdir -p build
	git archive --prefix=$(EXTENSION)-$(VERSION)/ -o $(TARBALL) HEAD

.PHONY: FORCE install-extension dist

-include cuda/cuda.mk
include test/harness/harness.mk
