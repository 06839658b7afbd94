/*
 * What a test does in an application's place, on the stand-in driver (see control.h). In meson, use
 * `dependencies: cuda_support`, `env: cuda_environment` and `depends: cuda_stand_in`.
 *
 * A failure prints its cause and aborts, so these work in any process or thread.
 */
#pragma once

#include <sys/types.h>

#include "gpu/launch.h"
#include "gpu/memory.h"
#include "gpu/stream.h"
#include "tests/cuda/control.h"

/*
 * Call first in main(). Exits with 77 in a build without CUDA. Gives this process and its
 * descendants a CUDA_STAND_IN_DIR unless they have one. It does not load the driver, so that the
 * test can still fork its ranks.
 */
void stand_in_require(void);
/* False on a real driver, where app_launch() and the next two abort. It starts no driver. */
bool stand_in_is_present(void);
/* That of a process which has loaded the driver, or with 0 of this one. Valid for ever. */
struct stand_in_control *stand_in_control(pid_t pid);
/* Fails the Nth call from now, and if `persists` all later ones. An `nth` of 0 stops that. */
void stand_in_fail(pid_t pid, const char *function, uint64_t nth, CUresult result, bool persists);

/* As cudaSetDevice(): the GPU's context becomes the thread's current one, and stays open. */
struct gpu *app_use_gpu(int ordinal);

/* The rest act on the thread's current context. */

/* As cudaMalloc(), cudaMallocManaged() and cudaFree(), which waits for all the context's work. */
void *app_alloc(size_t bytes);
void *app_alloc_managed(size_t bytes);
void app_free(void *device);
/* As PyTorch's expandable segments: one range over many allocations, none of them shareable. */
void *app_alloc_expandable(size_t bytes);
void app_free_expandable(void *device, size_t bytes);
/* These wait for the copy alone, which is ordered with no stream of the test's. */
void app_upload(void *device, const void *host, size_t bytes);
void app_download(void *host, const void *device, size_t bytes);

/* Not ordered with the default stream, like PyTorch's. */
CUstream app_stream(void);
void app_stream_destroy(CUstream stream);
bool app_stream_is_idle(CUstream stream);
/* Aborts after a minute. */
void app_stream_finish(CUstream stream);
void app_copy(CUstream stream, void *to, const void *from, size_t bytes);

/* Until app_release(), work queued later does not start. app_busy() spins in a kernel meanwhile. */
struct app_hold *app_hold(CUstream stream);
struct app_hold *app_busy(CUstream stream);
/* Waits until the stream has come to the hold. */
void app_await_held(const struct app_hold *hold);
void app_release(struct app_hold *hold);

/* A kernel that sets word i to first + i * step. */
void app_fill(CUstream stream, uint32_t *device, size_t count, uint32_t first, uint32_t step);
/* Launches a KERNEL() of the test's own. */
void app_launch(CUstream stream, host_kernel *kernel, struct gpu_grid grid, const void *arguments,
		size_t argument_bytes);

/* Captures in the global mode, the strictest, as PyTorch does. */
void app_capture_begin(CUstream stream);
CUgraphExec app_capture_end(CUstream stream);
void app_replay(CUgraphExec graph, CUstream stream);
void app_graph_destroy(CUgraphExec graph);
