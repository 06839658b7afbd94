#include "proxy/transport/ofi/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#define LIBRARY "libfabric.so.1"
#define OLDEST_VERSION FI_VERSION(1, 17)
/* EFA writes by the device's RDMA for callers that ask for this version or a later one. */
#define WANTED_VERSION FI_VERSION(1, 18)

struct ofi_library libfabric;
static struct fault load_fault;
static _Atomic bool needs_cuda;

/* Providers take these settings from the environment alone. */
static const struct setting {
	const char *name, *value;
	bool forced; /* a promise depends on it, so the administrator's value is replaced */
} settings[] = {
	/* Or loading the psm libraries takes over SIGTERM, SIGINT and the signals of a crash. */
	{ "IPATH_NO_BACKTRACE", "1", true },
	/* A cache would keep memory pinned after the ledger has refunded it. */
	{ "FI_MR_CACHE_MAX_COUNT", "0", true },
	{ "FI_MR_CACHE_MONITOR", "disabled", true },
	/* With cross-memory attach, a peer could still read a source after the fence. */
	{ "FI_SHM_DISABLE_CMA", "1", true },
	{ "FI_EFA_ENABLE_SHM_TRANSFER", "0", true },
	/* Over tcp, rxm's own data path crashes when a peer leaves amid a write (seen in 2.6). */
	{ "FI_OFI_RXM_ENABLE_PASSTHRU", "1", true },
	/* Over verbs, rxm would otherwise repost receives to a QP that it has just freed. */
	{ "FI_OFI_RXM_USE_SRX", "1", true },
	/* An endpoint has one peer. The defaults are for thousands, and overflow small devices. */
	{ "FI_UNIVERSE_SIZE", "4", false },
	{ "FI_OFI_RXM_MSG_TX_SIZE", "128", false },
	{ "FI_OFI_RXM_MSG_RX_SIZE", "128", false },
	{ "FI_OFI_RXM_BUFFER_SIZE", "8192", false },
	{ "FI_OFI_RXM_CM_PROGRESS_INTERVAL", "1000", false },
};

static void *find(void *handle, const char *name, const char *version)
{
	void *symbol = dlvsym(handle, name, version);

	if (!symbol)
		fault_set(&load_fault, -ENOSYS, "%s has no %s@%s; install libfabric 1.17 or later",
			  LIBRARY, name, version);
	return symbol;
}

static void load(void)
{
	uint32_t version;
	void *handle;

	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		setenv(settings[i].name, settings[i].value, settings[i].forced);
	/* A build with CUDA would otherwise make a context on the first GPU, to probe it. */
	setenv("FI_HMEM", needs_cuda ? "cuda" : "system", true);
	handle = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
	if (!handle) {
		fault_set(&load_fault, -ENOSYS,
			  "libfabric did not load (%s); install libfabric1, or put its folder in "
			  "LD_LIBRARY_PATH",
			  dlerror());
		return;
	}
	/*
	 * A symbol's version fixes the layout of struct fi_info. These are 1.17's, which every
	 * later library keeps. Later headers only add fields, and no code here uses those.
	 */
	libfabric.version = find(handle, "fi_version", "FABRIC_1.0");
	libfabric.strerror = find(handle, "fi_strerror", "FABRIC_1.0");
	libfabric.fabric = find(handle, "fi_fabric", "FABRIC_1.1");
	libfabric.getinfo = find(handle, "fi_getinfo", "FABRIC_1.3");
	libfabric.dupinfo = find(handle, "fi_dupinfo", "FABRIC_1.3");
	libfabric.freeinfo = find(handle, "fi_freeinfo", "FABRIC_1.3");
	if (load_fault.code)
		return;
	version = libfabric.version();
	libfabric.api_version = MIN(version, WANTED_VERSION);
	if (version < OLDEST_VERSION)
		fault_set(&load_fault, -ENOSYS, "libfabric %u.%u is too old; install 1.17 or later",
			  FI_MAJOR(version), FI_MINOR(version));
}

int ofi_load(bool wants_devices, struct fault *fault)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	needs_cuda = wants_devices;
	pthread_once(&once, load);
	if (load_fault.code)
		*fault = load_fault;
	return load_fault.code;
}

int ofi_fault(struct fault *fault, long result, const char *what)
{
	int code = result < 0 && result > -FI_ERRNO_OFFSET ? (int)result : -EIO;

	return fault_set(fault, code, "libfabric could not %s: %s", what,
			 libfabric.strerror((int)-result));
}
