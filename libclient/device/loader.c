#include "libclient/device/loader.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/auxv.h>

#include "gpu/memory.h"

const struct link_map *_Atomic last_object_without_driver;

static const struct link_map *object_at(const void *address)
{
	struct link_map *object = NULL;
	Dl_info info;

	return dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP) ? object : NULL;
}

/* Most programs' lists end with the loader itself. It must be the list that this library is on. */
static void find_last_object(void)
{
	const struct link_map *loader = object_at(gpu_pointer(getauxval(AT_BASE)));
	const struct link_map *own = object_at((const void *)&last_object_without_driver);

	if (!loader || gpu_driver_is_loaded())
		return;
	for (const struct link_map *object = loader; object; object = object->l_prev)
		if (object == own)
			last_object_without_driver = loader;
}

bool ask_loader_for_driver(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_last_object);
	return gpu_driver_is_loaded();
}
