#include "gpu/driver.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>

#include "gpu/images.h"

#define LIBRARY "libcuda.so.1"

struct cuda_driver cuda;

static void *_Atomic library;
static pthread_once_t binding = PTHREAD_ONCE_INIT;
static atomic_bool is_bound;
static const char *missing_symbol;

static void *find_symbol(const char *symbol)
{
	void *address = dlsym(library, symbol);

	if (!address && !missing_symbol)
		missing_symbol = symbol;
	return address;
}

static void bind_functions(void)
{
#define X(name, suffix, ...) cuda.name = (__typeof__(cuda.name))find_symbol(#name #suffix);
	CUDA_FUNCTIONS(X)
#undef X
	is_bound = true;
}

/* After a failure dlerror() says why. */
static bool load(int flags)
{
	void *opened;

	if (is_bound)
		return true;
	opened = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | flags);
	if (!opened)
		return false;
	library = opened;
	pthread_once(&binding, bind_functions);
	return true;
}

static int read_load_count(struct dl_phdr_info *object, UNUSED size_t size, void *count)
{
	*(uint64_t *)count = object->dlpi_adds;
	return 1;
}

/* Even with RTLD_NOLOAD, dlopen() searches the disk, so it is asked only after something loads. */
bool gpu_driver_is_loaded(void)
{
	static _Atomic uint64_t absent_at_count;
	uint64_t count = 0;

	if (is_bound)
		return true;
	dl_iterate_phdr(read_load_count, &count);
	if (count == absent_at_count)
		return false;
	if (load(RTLD_NOLOAD))
		return true;
	dlerror();
	absent_at_count = count;
	return false;
}

bool gpu_is_built(void)
{
	return gpu_images[0].name != NULL;
}

int gpu_driver_start(struct fault *fault)
{
	int version = 0;

	if (!gpu_is_built())
		return fault_set(
			fault, GPU_FAULT_ABSENT,
			"Railyard was built without CUDA; build it where nvcc is installed");
	if (!load(0))
		return fault_set(
			fault, GPU_FAULT_ABSENT,
			"there is no CUDA driver (%s); install NVIDIA's driver, or mount its "
			"libraries into the container",
			dlerror());
	if (cuda.cuDriverGetVersion && cuda.cuDriverGetVersion(&version) == CUDA_SUCCESS &&
	    version < GPU_OLDEST_DRIVER)
		return fault_set(fault, GPU_FAULT_ABSENT,
				 "the NVIDIA driver supports CUDA %d.%d; upgrade it to one for "
				 "%d.%d or later",
				 version / 1000, version % 1000 / 10, GPU_OLDEST_DRIVER / 1000,
				 GPU_OLDEST_DRIVER % 1000 / 10);
	if (missing_symbol)
		return fault_set(fault, GPU_FAULT_ABSENT,
				 LIBRARY " lacks %s; see that the library path finds NVIDIA's own",
				 missing_symbol);
	/* It costs nothing the second time, and is how a forked child learns that it cannot. */
	if (CUDA_CALL(fault, cuInit, 0) < 0)
		return fault->code = GPU_FAULT_ABSENT;
	return 0;
}

bool gpu_driver_examine(struct gpu_driver_report *report)
{
	if (!load(0) || !cuda.cuInit || !cuda.cuDriverGetVersion || !cuda.cuDeviceGetCount)
		return false;
	*report = (struct gpu_driver_report){ 0 };
	cuda.cuDriverGetVersion(&report->version);
	report->result = cuda.cuInit(0);
	if (report->result == CUDA_SUCCESS)
		report->result = cuda.cuDeviceGetCount(&report->devices);
	return true;
}
