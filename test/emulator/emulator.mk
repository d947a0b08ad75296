# The emulator: the sources of cuda/ under the host compiler.

EMULATOR_SOURCES := $(KERNEL_SOURCES) $(SERVICE_SOURCES) \
	$(addprefix test/emulator/,faults.cpp runtime.cpp threads.cpp)
EMULATOR_FLAGS = $(DEVICE_FLAGS) -Itest/emulator/include -ffp-contract=off -pthread \
	-Wno-unknown-pragmas

# $(call emulator_rules,DIR,COMPILER,FLAGS) builds DIR/split_exec_emulator.
define emulator_rules
$(1)/flags: FORCE
	$$(call record,$(2) $$(EMULATOR_FLAGS) $(3))
$(EMULATOR_SOURCES:%=$(1)/%.o): $(1)/%.o: % $(1)/flags
	@mkdir -p $$(@D)
	$(2) $$(EMULATOR_FLAGS) $$(DEVICE_WARNINGS) $(3) $$(UNINSTRUMENTED) -MMD -MP -x c++ -c $$< -o $$@
$(1)/test/emulator/threads.cpp.o: UNINSTRUMENTED = -fno-sanitize=all
$(1)/split_exec_emulator: $(EMULATOR_SOURCES:%=$(1)/%.o)
	$(2) $(3) -pthread -Wl,--wrap=send $$^ -o $$@
-include $(EMULATOR_SOURCES:%=$(1)/%.d)
endef

$(eval $(call emulator_rules,build/emulator,g++,-O2))

build/split_exec_emulator: build/emulator/split_exec_emulator
	cp --remove-destination $< $@
emulator: build/split_exec_emulator

# The tests take the service to run as their argument, so they serve for a real card too.
DEVICE_TESTS := $(addprefix $(OBJ_DIR)/test/emulator/,programs_test)
$(DEVICE_TESTS): %: %.o $(addprefix $(OBJ_DIR)/,test/emulator/served.o extension/device/client.o \
		extension/device/channel.o libunit.a)
	$(CC) $^ -lcmocka -lm -pthread -o $@

.PHONY: emulator test-device lint-device
