/* The service's exceptions. */
#ifndef SERVICE_ERRORS_H
#define SERVICE_ERRORS_H

#include <stdexcept>
#include <string>

/* Ends one job. The backend gets the text, and the CPU takes over the job's rows. */
struct JobError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct OutOfDeviceMemory : JobError {
    OutOfDeviceMemory() : JobError("the GPU is out of memory; raise split_exec.device_memory")
    {
    }
};

/* Ends the process: many CUDA errors leave the context useless, and none says so. */
struct CardError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

inline void require(bool condition, const char *what)
{
    if (!condition)
        throw JobError(std::string("the GPU service refused a malformed ") + what);
}

#endif
