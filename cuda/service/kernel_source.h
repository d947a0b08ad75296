/* Generates the CUDA source of one pipeline's kernel from its bytecode. */
#ifndef SERVICE_KERNEL_SOURCE_H
#define SERVICE_KERNEL_SOURCE_H

#include <string>

#include "service/forms.h"

constexpr char KERNEL_NAME[] = "scan_pipeline";

struct KernelSource {
    /* It holds no constant, no text of the query and no form, so it identifies the pipeline. */
    std::string body;
    uint32_t cells = 0;           /* the accumulators that have cells: see private_states.cuh */
    bool has_long_states = false; /* other accumulators always need the block's local records */
};

KernelSource generate_kernel(const Program &program, const Lowered &lowered);
/* What the compiler is given: the forms, then the body. */
std::string complete_source(const std::string &body, const Forms &forms);

#endif
