/*
 * What the program does with CUDA. This library never loads or initialises the driver for a program
 * that has not, unless it is handed a stream.
 */
#pragma once

#include "gpu/memory.h"
#include "libclient/nccl/api/types.h"

/* Cheap, and up to a tick of the coarse clock late. */
bool cuda_is_loaded(void);
/* Whether a thread that called this library has had a context. A driver that is merely initialised
 * does not count: MPI and PyTorch do that in programs that never touch a GPU. Always
 * false in a build without CUDA. */
bool cuda_is_in_use(void);
/* The calling thread's device, or zero. */
int cuda_current_device(void);
/* Refuses an ordinal that the process does not see, if CUDA is in use. */
ncclResult_t cuda_check_device(const char *function, int ordinal);

ncclResult_t cuda_classify(const char *function, const void *memory, struct gpu_pointer_info *info);
/* It stays open for the life of the process, as the CUDA runtime's contexts do. */
ncclResult_t cuda_open(const char *function, int ordinal, struct gpu **gpu);
/* Reports the fault, if `code` is one. */
ncclResult_t cuda_report(const char *function, int code, const struct fault *fault);
