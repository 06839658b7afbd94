/*
 * Loads libcuda.so.1 on demand, once for the process, and never unloads it.
 *
 * Throughout gpu/, any thread may call, and a function that takes a fault returns zero (or the
 * count that it describes) or a negative errno with the fault filled.
 */
#pragma once

#include "base/fault.h"
#include "gpu/cuda_abi.h"
#include "gpu/cuda_functions.h"

/* As cuDriverGetVersion() counts. */
#define GPU_OLDEST_DRIVER 12040

enum {
	/* No kernels in this build, no driver, too old a driver, or no such GPU. */
	GPU_FAULT_ABSENT = -ENODEV,
	/* A kernel or copy has faulted, and CUDA fails in this process until it restarts. */
	GPU_FAULT_RUINED = -ENOTRECOVERABLE,
};

struct cuda_driver {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is declared here. */
#define X(name, suffix, ...) CUresult (*name)(__VA_ARGS__);
	CUDA_FUNCTIONS(X)
#undef X
};

/* Whole once gpu_driver_start() has succeeded. */
extern struct cuda_driver cuda;

/*
 * Loads and initialises the driver, which may take seconds and starts its threads; it makes no
 * context. A child forked afterwards cannot use CUDA until it calls exec.
 */
int gpu_driver_start(struct fault *fault);

/*
 * Whether something in the process has loaded the driver, in which case `cuda` has every function
 * that the driver has. It neither loads nor initialises, and makes no system call once it knows.
 */
bool gpu_driver_is_loaded(void);

/* False when the build had no nvcc, and so has no kernels. */
bool gpu_is_built(void);

struct gpu_driver_report {
	CUresult result; /* of starting it */
	int version, devices;
};

/* For diagnosis: tries a driver of any age, in any build. False if there is none to load. */
bool gpu_driver_examine(struct gpu_driver_report *report);
/* What to do about a result, or NULL if nothing general is known. */
const char *gpu_result_cure(CUresult result);

/* Turns the result of the driver function named `call` into zero or a fault. */
int gpu_check(CUresult result, const char *call, struct fault *fault);

/* Calls a function of `cuda` as the thread stands. See also GPU_CALL(). */
#define CUDA_CALL(fault, function, ...) gpu_check(cuda.function(__VA_ARGS__), #function, fault)
