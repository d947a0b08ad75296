/*
 * NVRTC is opened on first use, so that the service starts without it. The headers that generated
 * source includes are in the executable, and so are always those of this very build.
 */
#include "service/compiler.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <iterator>
#include <memory>
#include <vector>

#include <cuda_runtime.h>
#include <dlfcn.h>
#include <nvrtc.h>

/* One thread compiles for all queries, so one vast pipeline must not keep it. */
constexpr std::chrono::seconds MAX_COMPILE_TIME(120);

struct Header {
    const char *name;
    const char *text;
};

constexpr char STANDARD[] = "#include \"kernels/standard.cuh\"\n";
constexpr Header HEADERS[] = {
#include "kernel_headers.inc"
    {"cuda_runtime.h", STANDARD}, {"math.h", STANDARD},   {"stdbool.h", STANDARD},
    {"stddef.h", STANDARD},       {"stdint.h", STANDARD}, {"string.h", STANDARD}};

static void *found(void *address)
{
    if (!address)
        throw CompilerMissing(std::string("could not load NVRTC: ") + dlerror());
    return address;
}

#define NVRTC_FUNCTION(name)                                                                       \
    decltype(&::name) name = reinterpret_cast<decltype(&::name)>(found(dlsym(library, #name)))

namespace
{
/* The executable's run path names the folder that `make install` puts the library in. */
struct Nvrtc {
    void *library =
        found(dlopen(("libnvrtc.so." + std::to_string(CUDART_VERSION / 1000)).c_str(), RTLD_NOW));
    NVRTC_FUNCTION(nvrtcGetErrorString);
    NVRTC_FUNCTION(nvrtcGetNumSupportedArchs);
    NVRTC_FUNCTION(nvrtcGetSupportedArchs);
    NVRTC_FUNCTION(nvrtcCreateProgram);
    NVRTC_FUNCTION(nvrtcDestroyProgram);
    NVRTC_FUNCTION(nvrtcSetFlowCallback);
    NVRTC_FUNCTION(nvrtcCompileProgram);
    NVRTC_FUNCTION(nvrtcGetProgramLogSize);
    NVRTC_FUNCTION(nvrtcGetProgramLog);
    NVRTC_FUNCTION(nvrtcGetCUBINSize);
    NVRTC_FUNCTION(nvrtcGetCUBIN);
    NVRTC_FUNCTION(nvrtcGetPTXSize);
    NVRTC_FUNCTION(nvrtcGetPTX);
};
} // namespace

static const Nvrtc &nvrtc()
{
    static const Nvrtc functions;

    return functions;
}

static void check(nvrtcResult result, const std::string &log = "")
{
    if (result != NVRTC_SUCCESS)
        throw CompileError(nvrtc().nvrtcGetErrorString(result) + (log.empty() ? "" : "\n" + log));
}

/* The newest that NVRTC knows and the card can run. */
static int target_for(int capability)
{
    int count = 0;

    check(nvrtc().nvrtcGetNumSupportedArchs(&count));

    std::vector<int> ascending(count);

    check(nvrtc().nvrtcGetSupportedArchs(ascending.data()));

    auto newer = std::upper_bound(ascending.begin(), ascending.end(), capability);

    if (newer == ascending.begin())
        throw CompileError("NVRTC does not support this compute capability");
    return *--newer;
}

template <typename GetSize, typename Get>
static std::string output_of(nvrtcProgram program, GetSize get_size, Get get)
{
    size_t size = 0;

    check(get_size(program, &size));

    std::string output(size, '\0');

    check(get(program, output.data()));
    return output;
}

static int is_past(void *deadline, void *)
{
    return std::chrono::steady_clock::now() >
           *static_cast<std::chrono::steady_clock::time_point *>(deadline);
}

CompiledSource compile_source(const std::string &source, int capability)
{
    const Nvrtc &api = nvrtc();
    int target = target_for(capability);
    std::string architecture =
        (target == capability ? "--gpu-architecture=sm_" : "--gpu-architecture=compute_") +
        std::to_string(target);
    const char *options[] = {architecture.c_str(),
                             "--std=c++17",
                             "--fmad=false", /* it would round floats differently from PostgreSQL */
                             "--device-int128",
                             "--device-as-default-execution-space", /* for generic lambdas */
                             "--minimal",
                             "--disable-warnings",
                             "--ptxas-options=--verbose"};
    std::vector<const char *> names, texts;
    auto deadline = std::chrono::steady_clock::now() + MAX_COMPILE_TIME;
    nvrtcProgram program = nullptr;

    for (const Header &header : HEADERS) {
        names.push_back(header.name);
        texts.push_back(header.text);
    }
    check(api.nvrtcCreateProgram(&program, source.c_str(), "pipeline.cu", (int)names.size(),
                                 texts.data(), names.data()));

    std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(&program,
                                                                           api.nvrtcDestroyProgram);

    check(api.nvrtcSetFlowCallback(program, is_past, &deadline));

    nvrtcResult result = api.nvrtcCompileProgram(program, (int)std::size(options), options);
    std::string log = output_of(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);

    log.resize(log.find('\0'));
    check(result, log);
    return {target == capability ? output_of(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
                                 : output_of(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX),
            log};
}

int compile_standard_input(const char *capability)
{
    std::string source(std::istreambuf_iterator<char>(std::cin), {});

    try {
        std::cout << compile_source(source, atoi(capability)).report;
        return EXIT_SUCCESS;
    } catch (const CompileError &error) {
        std::cerr << error.what() << '\n';
        return EXIT_FAILURE;
    }
}
