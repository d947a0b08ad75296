/* The emulator's stand-in for the part of NVRTC that cuda/ uses. */
#ifndef EMULATOR_NVRTC_H
#define EMULATOR_NVRTC_H

#include <cstddef>

enum nvrtcResult {
    NVRTC_SUCCESS,
    NVRTC_ERROR_COMPILATION
};

using nvrtcProgram = struct EmulatedProgram *;

extern "C" {
const char *nvrtcGetErrorString(nvrtcResult result);
nvrtcResult nvrtcGetNumSupportedArchs(int *count);
nvrtcResult nvrtcGetSupportedArchs(int *capabilities);
nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name,
                               int header_count, const char *const *headers,
                               const char *const *header_names);
nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program);
nvrtcResult nvrtcSetFlowCallback(nvrtcProgram program, int (*cancels)(void *, void *),
                                 void *payload);
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int option_count, const char *const *options);
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size);
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log);
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size);
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *image);
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *size);
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *image);
}

#endif
