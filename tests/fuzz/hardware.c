#include "tests/fuzz/hardware.h"

#include <dlfcn.h>
#include <stdio.h>

#include "base/clock.h"
#include "daemon/rails/discovery.h"
#include "gpu/images.h"
#include "proxy/transport/verbs/state.h"
#include "tests/fuzz/target.h"

#define FAT_BINARY_MAGIC 0xba55ed50
#define NIC_POLL_NS (500 * NS_PER_US)

enum hardware hardware;
struct gpu *hardware_gpus[HARDWARE_GPU_COUNT];

static const struct kit {
	const char *library, *folder;
	const char *settings;
	enum nic_kind nic_kind;
	const char *nics[2];
} kits[HARDWARES] = {
	[HARDWARE_NONE] = { "", .settings = "gpus = none\n[link]\ntransport = tcp\n" },
	[HARDWARE_VERBS] = { "libibverbs.so.1",
			     "verbs",
			     "gpus = none\n[link]\ntransport = verbs\n",
			     NIC_INFINIBAND,
			     { "ib0", "ib1" } },
	[HARDWARE_OFI] = { "libfabric.so.1",
			   "ofi",
			   "gpus = none\n[link]\ntransport = ofi\n",
			   NIC_EFA,
			   { "model0" } },
	[HARDWARE_GPUS] = { "libcuda.so.1", "cuda/stand_in",
			    .settings = "[link]\ntransport = tcp\n" },
};

/* In place of the build's table, so that no nvcc is needed: the stand-in has its own kernels. */
static const _Alignas(8) uint32_t empty_image = FAT_BINARY_MAGIC;
const struct gpu_image gpu_images[] = { { "empty", &empty_image }, { 0 } };

/* A real driver would make sockets of its own. Any other fails as usual, with a dlerror(). */
WRAP(dlopen, void *)(const char *name, int flags)
{
	const struct kit *kit = &kits[hardware];
	char path[PATH_MAX] = "./no-driver";

	if (!strcmp(name, kit->library))
		snprintf(path, sizeof(path), "%s/tests/%s/%s", BUILD_ROOT, kit->folder, name);
	return REAL(dlopen)(path, flags);
}

static void *model_symbol(const char *name)
{
	void *symbol = dlsym(dlopen(kits[hardware].library, RTLD_NOW | RTLD_LOCAL), name);

	REQUIRE(symbol);
	return symbol;
}

WRAP(discover_rdma, void)(struct inventory *inventory, const char *root)
{
	const struct kit *kit = &kits[hardware];

	REAL(discover_rdma)(inventory, root);
	for (size_t i = 0; i < ARRAY_SIZE(kit->nics) && kit->nics[i]; i++) {
		struct nic_port *port = &inventory->ports[inventory->count++];

		*port = (struct nic_port){ .number = 1, .kind = kit->nic_kind, .state = "active" };
		text_copy(port->device, sizeof(port->device), kit->nics[i]);
	}
}

/* The model moves only when it is polled, so the proxy must not sleep while it has work. */
WRAP(verbs_drain, uint64_t)(struct verbs *verbs, uint64_t now_ns)
{
	static bool (*is_busy)(void);
	uint64_t due_ns = REAL(verbs_drain)(verbs, now_ns);

	if (!is_busy)
		is_busy = (bool (*)(void))model_symbol("model_is_busy");
	return is_busy() ? MIN(due_ns, now_ns + NIC_POLL_NS) : due_ns;
}

void hardware_fit(enum hardware kind)
{
	struct fault fault;

	hardware = kind;
	if (kits[kind].nics[0])
		((void (*)(void))model_symbol("model_begin_fuzzing"))();
	for (int i = 0; kind == HARDWARE_GPUS && i < HARDWARE_GPU_COUNT; i++)
		if (!hardware_gpus[i] && gpu_open(i, &hardware_gpus[i], &fault) < 0)
			give_up(__FILE__, __LINE__, fault.text);
}

const char *hardware_settings(void)
{
	return kits[hardware].settings;
}

/* A fault on a GPU would fail every job's device work. */
void hardware_settle(void)
{
	struct fault fault;

	for (int i = 0; hardware == HARDWARE_GPUS && i < HARDWARE_GPU_COUNT; i++)
		if (GPU_CALL(hardware_gpus[i], &fault, cuCtxSynchronize) < 0)
			give_up(__FILE__, __LINE__, fault.text);
}
