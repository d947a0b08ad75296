# The tests, the linters, the benchmark and the demo.

# Each test/unit/*_test.c is a cmocka program. It links with the other files of its folder and
# with the code that calls no PostgreSQL function. UNIT=NAME runs NAME_test.c alone.
comma := ,
ifdef SANITIZE
UNIT_DIR := $(OBJ_DIR)-$(subst $(comma),-,$(SANITIZE))
UNIT_FLAGS := -O1 -U_FORTIFY_SOURCE -fsanitize=$(SANITIZE) -fno-sanitize-recover=all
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

.PHONY: test-unit
