# The GPU service, if there is an nvcc (12.8 or later), and its emulator.
#
#   NVCC=PATH          the compiler; NVCC= builds no service
#   CUDA_CARDS=LIST    the architectures to compile for; others compile the PTX when they start
#   NVRTC_LIBRARIES=   installs no NVRTC; the service then looks for the system's

NVCC ?= $(shell PATH="$$PATH:/usr/local/cuda/bin" command -v nvcc)
# Code for sm_80 also runs on sm_86 to sm_89, and code for sm_100 on sm_103.
CUDA_CARDS ?= sm_75 sm_80 sm_90 sm_100 sm_120

KERNEL_SOURCES := $(sort $(wildcard cuda/kernels/*.cu))
SERVICE_SOURCES := $(sort $(wildcard cuda/service/*.cpp))
DEVICE_FLAGS = -std=c++17 -Icuda -Iextension -Ibuild/embedded
DEVICE_WARNINGS = -Wall -Wextra $(if $(WERROR),-Werror)

# Writes each prerequisite as the C++ initializer {"the name to include it by", "its text"}.
embed = @mkdir -p $(@D); for file in $^; do name=$${file\#cuda/}; \
	printf '{"%s", R"embedded(%s\n)embedded"},\n' "$${name\#extension/}" "$$(cat $$file)"; done >$@
build/embedded/kernel_headers.inc: $(sort $(wildcard cuda/kernels/*.h cuda/kernels/*.cuh \
		extension/program/*.h))
	$(embed)

ifneq ($(NVCC),)
SERVICE_OBJECTS := $(addprefix build/service/,$(addsuffix .o,$(KERNEL_SOURCES) $(SERVICE_SOURCES)))
# Fused multiply-add would round floats differently from PostgreSQL.
NVCC_FLAGS = $(DEVICE_FLAGS) -O2 --fmad=false -arch=compute_75 \
	$(addprefix -code=,$(CUDA_CARDS) compute_75)
NVCC_COMPILE = $(NVCC) $(NVCC_FLAGS) $(addprefix -Xcompiler=,$(DEVICE_WARNINGS)) \
	$(if $(WERROR),-Werror=all-warnings) -MMD -MP -MF $(@:.o=.d) -c $< -o $@
# ptxas reports every spill, and every array that it could not keep in registers.
REGISTER_CHECK = -Xptxas=--warn-on-spills,--warn-on-local-memory-usage \
	$(if $(WERROR),-Xptxas=--warning-as-error)
# CUB tunes its own kernels.
build/service/cuda/kernels/sort.cu.o: REGISTER_CHECK =

build/service/flags: FORCE
	$(call record,$(NVCC) $(NVCC_FLAGS))
$(SERVICE_OBJECTS): build/service/%.o: % build/service/flags | build/embedded/kernel_headers.inc
	@mkdir -p $(@D)
	$(NVCC_COMPILE) $(REGISTER_CHECK)
-include $(SERVICE_OBJECTS:.o=.d)

# NVRTC goes into a folder beside the service. It opens its second library by name alone, and only
# the old kind of run path (DT_RPATH) applies to a library's own searches.
TOOLKIT_LIBRARIES := $(dir $(realpath $(shell command -v $(NVCC))))../lib64
NVRTC_LIBRARIES ?= $(wildcard $(addprefix $(TOOLKIT_LIBRARIES)/libnvrtc,.so.?? -builtins.so.??.?))
build/split_exec_device: $(SERVICE_OBJECTS)
	$(NVCC) $(NVCC_FLAGS) -cudart=static -Xlinker='--disable-new-dtags,-rpath,$$ORIGIN/split_exec_cuda' \
		$^ -o $@
	ln -sfn '$(TOOLKIT_LIBRARIES)' build/split_exec_cuda

all: build/split_exec_device
install: install-service
install-service: build/split_exec_device installdirs
	$(INSTALL_PROGRAM) $< '$(DESTDIR)$(pkglibdir)/'
	$(if $(NVRTC_LIBRARIES),install -D -m 644 -t '$(DESTDIR)$(pkglibdir)/split_exec_cuda' $(NVRTC_LIBRARIES))
else
install-service:
	$(error the GPU service needs nvcc: install the CUDA toolkit, or set NVCC)
endif

uninstall: uninstall-service
uninstall-service:
	rm -rf '$(DESTDIR)$(pkglibdir)/split_exec_device' '$(DESTDIR)$(pkglibdir)/split_exec_cuda'

# CARDS='75 120' picks the compute capabilities to compile for.
test-kernels:
	$(WITH_CLUSTER) --emulator --service -- run-python -m kernels $(if $(CARDS),--cards $(CARDS))

.PHONY: install-service uninstall-service test-kernels

include test/emulator/emulator.mk
