/*
 * The stand-in for NVRTC, and for loading its output. The host's compiler makes a shared object of
 * the generated source, with the headers that NVRTC would get and no others. An "image" is that
 * object's size, then its bytes.
 *
 * If the working directory has a folder "split_exec_emulator.kernels", each source is kept there.
 */
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <thread>
#include <utility>

#include <dlfcn.h>
#include <nvrtc.h>
#include <sys/mman.h>
#include <unistd.h>

#include "emulator.h"
#include "kernels/code.h"

using namespace emulator;

constexpr int CAPABILITY = 75;

/* What NVRTC declares without any header. */
constexpr char BUILT_IN[] = R"(
typedef __SIZE_TYPE__ size_t;
#define memcpy __builtin_memcpy
extern "C" double ceil(double), floor(double), fma(double, double, double), ldexp(double, int),
    rint(double), sqrt(double), trunc(double);
#include "test/emulator/include/device_functions.h"
)";

struct EmulatedProgram {
    std::string source;
    std::map<std::string, std::string> headers = {
#include "emulator_headers.inc"
    };
    std::string log;
    std::string image;
};

/* A file that leaves nothing behind if the process is killed. */
class MemoryFile
{
  public:
    explicit MemoryFile(const std::string &content = "")
    {
        std::ofstream(path()) << content;
    }
    MemoryFile(const MemoryFile &) = delete;
    MemoryFile &operator=(const MemoryFile &) = delete;
    ~MemoryFile()
    {
        close(descriptor_);
    }
    std::string path() const
    {
        return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(descriptor_);
    }
    std::string content() const
    {
        return (std::ostringstream() << std::ifstream(path()).rdbuf()).str();
    }

  private:
    int descriptor_ = memfd_create("kernel", MFD_CLOEXEC);
};

struct EmulatedKernel {
    /* Copies a launch's arguments, and returns what each of its threads runs. */
    std::function<std::function<void()>(void **)> bind;
    mutable size_t allowed_shared_bytes = 48 << 10;
};

/* The dynamic loader knows an object by its path, so the file stays open while it is loaded. */
struct EmulatedLibrary {
    MemoryFile file;
    void *handle = dlopen(file.path().c_str(), RTLD_NOW);
    EmulatedKernel kernel = {};
};

extern "C" void *__real_dlopen(const char *name, int flags);

/* The linker puts this in the place of dlopen(). NVRTC's functions are the executable's own. */
extern "C" void *__wrap_dlopen(const char *name, int flags)
{
    if (strncmp(name, "libnvrtc", strlen("libnvrtc")) == 0)
        name = has_fault("no-nvrtc") ? "/nonexistent/libnvrtc.so" : nullptr;
    return __real_dlopen(name, flags);
}

/* Puts each header in the place of its first #include. The compiler rejects an unknown one. */
static std::string inline_headers(EmulatedProgram &program, const std::string &text)
{
    constexpr std::string_view DIRECTIVE = "#include ";
    std::istringstream lines(text);
    std::string whole;

    for (std::string line; std::getline(lines, line); whole += line + "\n") {
        if (line.rfind(DIRECTIVE, 0) != 0)
            continue;

        auto header = program.headers.find(
            line.substr(DIRECTIVE.size() + 1, line.size() - DIRECTIVE.size() - 2));

        if (header != program.headers.end())
            line = inline_headers(program, std::exchange(header->second, ""));
    }
    return whole;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char *const *)
{
    static int sources;

    std::ofstream("split_exec_emulator.kernels/" + std::to_string(sources++) + ".cu")
        << program->source;
    while (has_fault("slow-compile"))
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (has_fault("failed-compile"))
        return NVRTC_ERROR_COMPILATION;

    MemoryFile source(inline_headers(*program, BUILT_IN + program->source)), object, log;
    std::string command = HOST_COMPILER " -O0 -g0 -std=c++17 -ffp-contract=off -w -nostdinc -pipe "
                                        "-fPIC -shared -nostdlib -x c++ " +
                          source.path() + " -o " + object.path() + " </dev/null >" + log.path() +
                          " 2>&1";
    int status = system(command.c_str());
    std::string bytes = object.content();
    size_t size = bytes.size();

    program->log = log.content();
    program->image = std::string(reinterpret_cast<const char *>(&size), sizeof size) + bytes;
    return status == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

const char *nvrtcGetErrorString(nvrtcResult)
{
    return "emulated failure to compile";
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count)
{
    *count = 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *capabilities)
{
    *capabilities = CAPABILITY;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *,
                               int header_count, const char *const *headers,
                               const char *const *header_names)
{
    *program = new EmulatedProgram;
    (*program)->source = source;
    for (int i = 0; i < header_count; i++)
        (*program)->headers[header_names[i]] = headers[i];
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program)
{
    delete *program;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcSetFlowCallback(nvrtcProgram, int (*)(void *, void *), void *)
{
    return NVRTC_SUCCESS;
}

/* As NVRTC's text does, each output ends in a zero byte. */
#define OUTPUT_FUNCTIONS(name, member)                                                             \
    nvrtcResult nvrtcGet##name##Size(nvrtcProgram program, size_t *size)                           \
    {                                                                                              \
        *size = program->member.size() + 1;                                                        \
        return NVRTC_SUCCESS;                                                                      \
    }                                                                                              \
    nvrtcResult nvrtcGet##name(nvrtcProgram program, char *member)                                 \
    {                                                                                              \
        memcpy(member, program->member.c_str(), program->member.size() + 1);                       \
        return NVRTC_SUCCESS;                                                                      \
    }

OUTPUT_FUNCTIONS(ProgramLog, log)
OUTPUT_FUNCTIONS(CUBIN, image)
OUTPUT_FUNCTIONS(PTX, image)

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *image, void *, void **,
                                unsigned, void *, void **, unsigned)
{
    size_t size = 0;

    if (has_fault("failed-load"))
        return cudaErrorMemoryAllocation;
    memcpy(&size, image, sizeof size);
    *library = new EmulatedLibrary{
        MemoryFile(std::string(static_cast<const char *>(image) + sizeof size, size))};
    if (!(*library)->handle)
        fail(dlerror());
    return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library, const char *name)
{
    auto function = reinterpret_cast<void (*)(Scan)>(dlsym(library->handle, name));

    library->kernel.bind = [function](void **arguments) {
        return [function, scan = *static_cast<const Scan *>(arguments[0])] { function(scan); };
    };
    *kernel = &library->kernel;
    return function ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library)
{
    dlclose(library->handle);
    delete library;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *)
{
    attributes->localSizeBytes = has_fault("spills") ? 1 << 16 : 0;
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute, int bytes)
{
    static_cast<const EmulatedKernel *>(kernel)->allowed_shared_bytes = bytes;
    return (size_t)bytes <= SHARED_BYTES_PER_BLOCK ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaLaunchKernel(const void *function, dim3 blocks, dim3 threads, void **arguments,
                             size_t shared_bytes, cudaStream_t stream)
{
    const EmulatedKernel *kernel = static_cast<const EmulatedKernel *>(function);

    if (shared_bytes > kernel->allowed_shared_bytes)
        return cudaErrorInvalidValue;
    return queue_kernel({blocks, threads, shared_bytes, stream, nullptr, 0},
                        kernel->bind(arguments));
}
