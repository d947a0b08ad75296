/* Run-time compilation of generated kernels, by NVRTC. It needs no card. */
#ifndef SERVICE_COMPILER_H
#define SERVICE_COMPILER_H

#include <stdexcept>
#include <string>

struct CompileError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct CompilerMissing : CompileError {
    using CompileError::CompileError;
};

struct CompiledSource {
    std::string image;  /* a cubin, or PTX for a card that is newer than NVRTC */
    std::string report; /* ptxas's: registers, spills and stack */
};

/* `capability` is 90 for compute capability 9.0. Throws a CompileError. */
CompiledSource compile_source(const std::string &source, int capability);

/* The main function of `split_exec_device --compile CAPABILITY`: from source to report. */
int compile_standard_input(const char *capability);

#endif
