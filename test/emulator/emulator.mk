# The emulator, which is the sources of cuda/ under the host compiler, and the device's tests.

comma := ,
EMULATOR_SOURCES := $(KERNEL_SOURCES) $(SERVICE_SOURCES) \
	$(addprefix test/emulator/,faults.cpp nvrtc.cpp runtime.cpp threads.cpp)
CXX_TEST_SOURCES := test/emulator/bounds_test.cpp test/emulator/fuzzer.cpp
EMULATOR_FLAGS = $(DEVICE_FLAGS) -Itest/emulator/include -ffp-contract=off -pthread \
	-Wno-unknown-pragmas
# Generated kernels are shared objects that call into the executable.
EMULATOR_LINK = -pthread -rdynamic -Wl,--wrap=send,--wrap=dlopen

build/embedded/emulator_headers.inc: test/emulator/include/device_functions.h
	$(embed)
EMBEDDED := build/embedded/kernel_headers.inc build/embedded/emulator_headers.inc

# $(call emulator_rules,DIR,COMPILER AND FLAGS) builds DIR/split_exec_emulator.
define emulator_rules
$(1)/flags: FORCE
	$$(call record,$(2) $$(EMULATOR_FLAGS))
$(patsubst %,$(1)/%.o,$(EMULATOR_SOURCES) $(CXX_TEST_SOURCES)): $(1)/%.o: % $(1)/flags \
		| $(EMBEDDED)
	@mkdir -p $$(@D)
	$(2) $$(EMULATOR_FLAGS) $$(DEVICE_WARNINGS) $$(OWN_FLAGS) -MMD -MP -x c++ -c $$< -o $$@
$(1)/test/emulator/threads.cpp.o: OWN_FLAGS = -fno-sanitize=all
$(1)/test/emulator/nvrtc.cpp.o: OWN_FLAGS = -DHOST_COMPILER='"$(2)"'
$(1)/split_exec_emulator: $(EMULATOR_SOURCES:%=$(1)/%.o)
	$(2) $$(EMULATOR_LINK) $$^ -o $$@
-include $(shell find $(1) -name '*.d' 2>/dev/null)
endef

# The fuzzer shares its objects with the emulator that checks addresses.
ADDRESS_CXX := clang++ -O1 -gline-tables-only -fsanitize=address$(comma)undefined$(comma)fuzzer-no-link
ifneq ($(filter test-device,$(MAKECMDGOALS)),)
$(shell PG_CONFIG='$(PG_CONFIG)' test/harness/install-packages clang libclang-rt-dev >&2)
endif
$(eval $(call emulator_rules,build/emulator,g++ -O2))
$(eval $(call emulator_rules,build/emulator-address,$$(ADDRESS_CXX)))
$(eval $(call emulator_rules,build/emulator-thread,g++ -O1 -g1 -fsanitize=thread -Wno-tsan))

build/split_exec_emulator: build/emulator/split_exec_emulator
	cp --remove-destination $< $@
emulator: build/split_exec_emulator

build/device_fuzzer: $(OBJ_DIR)/libunit.a $(patsubst %,build/emulator-address/%.o, \
		test/emulator/fuzzer.cpp $(filter-out %/main.cpp,$(EMULATOR_SOURCES)))
	$(ADDRESS_CXX) -fsanitize=fuzzer $(EMULATOR_LINK) $(filter %.o,$^) $< -o $@

# These take the service as their argument. The first serves for a real card too.
DEVICE_TESTS := build/device_programs_test build/device_kernel_test build/device_service_test
$(DEVICE_TESTS): build/device_%: $(addprefix $(OBJ_DIR)/,test/emulator/%.o test/emulator/served.o \
		$(patsubst %.c,%.o,$(wildcard extension/device/client*.c)) \
		extension/device/channel.o libunit.a)
	$(CC) $^ -lcmocka -lm -pthread -o $@

build/device_bounds_test: $(addprefix build/emulator/,test/emulator/bounds_test.cpp.o \
		cuda/service/value_bounds.cpp.o)
	g++ $^ -lcmocka -o $@

test-device: $(DEVICE_TESTS) build/device_bounds_test build/device_fuzzer emulator \
		build/emulator-address/split_exec_emulator build/emulator-thread/split_exec_emulator
	test/emulator/run-tests

DEVICE_TIDY := $(addprefix tidy/,$(EMULATOR_SOURCES) $(CXX_TEST_SOURCES))
$(DEVICE_TIDY): tidy/%: | $(EMBEDDED)
	clang-tidy --quiet $* -- -x c++ $(EMULATOR_FLAGS) -DHOST_COMPILER='""' -fno-caret-diagnostics
lint-device: $(DEVICE_TIDY)

.PHONY: emulator test-device lint-device $(DEVICE_TIDY)
