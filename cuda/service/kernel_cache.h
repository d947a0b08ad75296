/* The generated kernels of all jobs, and their compilation in the background. */
#ifndef SERVICE_KERNEL_CACHE_H
#define SERVICE_KERNEL_CACHE_H

#include <chrono>
#include <memory>

#include "device/kernel_choice.h"
#include "service/card.h"
#include "service/forms.h"

/* A kernel on the card. Its launches must have ended before it is destroyed. */
class LoadedKernel
{
  public:
    /* Compiles and loads it. Throws a CompileError. */
    LoadedKernel(const std::string &body, const Forms &forms);

    /* For the CUDA functions that take a kernel. */
    const void *function() const
    {
        return kernel_;
    }
    size_t memo_bytes() const
    {
        return memo_bytes_;
    }

  private:
    struct Unload {
        using pointer = cudaLibrary_t;
        void operator()(cudaLibrary_t library) const;
    };

    std::unique_ptr<cudaLibrary_t, Unload> library_;
    cudaKernel_t kernel_ = nullptr;
    size_t memo_bytes_;
};

struct KernelLookup {
    KernelUse use;
    std::shared_ptr<const LoadedKernel> kernel; /* if `use` is RAN_GENERATED */
};

/*
 * Finds the narrowest kernel with this body whose forms cover `forms`. If there is none and it is
 * `worth_compiling`, queues one. Waits up to `patience` for a kernel that is not ready.
 */
KernelLookup find_kernel(const std::string &body, const Forms &forms, bool worth_compiling,
                         std::chrono::milliseconds patience);

#endif
