#include "proxy/transport/verbs/library.h"

#include <dlfcn.h>
#include <pthread.h>

struct verbs_library ibv;
static struct fault failure;

static void *find(void *library, const char *symbol, const char *version)
{
	void *function = dlvsym(library, symbol, version);

	if (!function)
		fault_set(&failure, -ENOSYS,
			  "libibverbs lacks %s; install rdma-core 32 or a later release", symbol);
	return function;
}

static void load(void)
{
	void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);

	if (!library) {
		fault_set(&failure, -ENOSYS, "%s; install libibverbs1 and ibverbs-providers",
			  dlerror());
		return;
	}
#define FIND(field, symbol, version) ibv.field = find(library, #symbol, "IBVERBS_" version);
	VERBS_FUNCTIONS(FIND)
#undef FIND
	ibv.reg_dmabuf_mr = dlvsym(library, "ibv_reg_dmabuf_mr", "IBVERBS_1.12");
}

int verbs_load(struct fault *fault)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	if (failure.code)
		*fault = failure;
	return failure.code;
}
