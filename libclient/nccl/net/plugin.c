/* The table that NCCL loads: one device, which is this node's daemon. */
#include <stdlib.h>

#include "libclient/nccl/net/context.h"
#include "libclient/nccl/net/report.h"

/* librail does not say how fast its links are. NCCL assumes the same of a NIC that does not. */
#define ASSUMED_MBIT_PER_S 10000
/* The real limit is the daemon's budget.communicators, which refuses with its own explanation. */
#define MAX_CONNECTIONS 65536

/* Whether NCCL marks the single receives of its LL protocols with NET_COMPLETION_OPTIONAL. */
static _Atomic bool watched_receives_are_marked;

static bool nccl_switch_is_off(const char *name)
{
	const char *value = getenv(name);
	char *end;

	return value && strtoll(value, &end, 0) == 0 && end != value;
}

static ncclResult_t check_device(int device)
{
	return device == 0 ? ncclSuccess
			   : REPORT_FAILURE(ncclInvalidArgument,
					    "there is no device %d; the only one is 0", device);
}

static ncclResult_t plugin_init(void **out, uint64_t comm_id, UNUSED struct net_config *config,
				net_logger logger, UNUSED net_profiler profiler)
{
	struct net_context *context = NULL;
	ncclResult_t result;

	report_set_logger(logger);
	watched_receives_are_marked = !nccl_switch_is_off("NCCL_NET_OPTIONAL_RECV_COMPLETION");
	result = context_new(comm_id, &context);
	*out = context;
	return result;
}

static ncclResult_t plugin_finalize(void *context)
{
	if (context)
		context_free(context);
	return ncclSuccess;
}

static ncclResult_t plugin_devices(int *count)
{
	*count = 1;
	return ncclSuccess;
}

static int memory_kinds(void)
{
	return NET_MEMORY_HOST | (mirrors_are_possible() ? NET_MEMORY_CUDA : 0);
}

static ncclResult_t plugin_properties(int device, struct net_properties *properties)
{
	*properties = (struct net_properties){
		.name = "rail0",
		.ptrSupport = memory_kinds(),
		.speed = ASSUMED_MBIT_PER_S,
		.maxComms = MAX_CONNECTIONS,
		.maxRecvs = MAX_GROUP,
		.vProps = { .ndevs = 1 },
		.maxP2pBytes = MAX_MESSAGE_BYTES,
		.maxCollBytes = MAX_MESSAGE_BYTES,
		.maxMultiRequestSize = 1,
	};
	return check_device(device);
}

static ncclResult_t plugin_listen(void *context, int device, void *handle, void **out)
{
	struct listener *listener = NULL;
	ncclResult_t result = check_device(device);

	if (result == ncclSuccess)
		result = context_listen(context, handle, &listener);
	*out = listener;
	return result;
}

static ncclResult_t plugin_connect(void *context, int device, void *handle, void **sender,
				   UNUSED struct net_device_handle **offload)
{
	struct connection *connection = NULL;
	ncclResult_t result = check_device(device);

	if (result == ncclSuccess)
		result = context_connect(context, handle, &connection);
	*sender = connection;
	return result;
}

static ncclResult_t plugin_accept(void *listener, void **receiver,
				  UNUSED struct net_device_handle **offload)
{
	struct connection *connection;
	ncclResult_t result = context_accept(listener, &connection);

	*receiver = connection;
	return result;
}

static ncclResult_t plugin_register(void *connection, void *data, size_t bytes, int kind,
				    void **out)
{
	struct region *region = NULL;
	ncclResult_t result;

	if (kind != NET_MEMORY_HOST && (kind != NET_MEMORY_CUDA || !mirrors_are_possible()))
		return REPORT_FAILURE(ncclInvalidUsage,
				      "cannot register %s: %s supported, as ptrSupport says",
				      kind == NET_MEMORY_CUDA ? "CUDA memory" : "this kind",
				      mirrors_are_possible() ? "only host and CUDA memory are"
							     : "only host memory is");
	result = context_register(connection, data, bytes, kind == NET_MEMORY_CUDA, &region);
	*out = region;
	return result;
}

static ncclResult_t plugin_deregister(void *connection, void *region)
{
	if (region)
		context_deregister(connection, region);
	return ncclSuccess;
}

static ncclResult_t plugin_send(void *sender, void *data, size_t bytes, int tag, void *region,
				UNUSED void *profile, void **out)
{
	struct net_request *request;
	ncclResult_t result = connection_send(sender, data, bytes, tag, region, &request);

	*out = request;
	return result;
}

/* NCCL never marks a grouped receive, so any of them may be watched. */
static ncclResult_t plugin_receive(void *receiver, int count, void **data, size_t *bytes, int *tags,
				   void **regions, UNUSED void **profiles, void **out)
{
	bool watched = (uintptr_t)*out == NET_COMPLETION_OPTIONAL || count > 1 ||
		       !watched_receives_are_marked;
	struct net_request *request;
	ncclResult_t result =
		connection_receive(receiver, count, data, bytes, tags, regions, watched, &request);

	*out = request;
	return result;
}

/* A receive is done only when the GPU's own copy is, so nothing needs a flush. NCCL learns that
 * from the lack of a request. */
static ncclResult_t plugin_flush(UNUSED void *receiver, UNUSED int count, UNUSED void **data,
				 UNUSED int *bytes, UNUSED void **regions, void **request)
{
	*request = NULL;
	return ncclSuccess;
}

static ncclResult_t plugin_test(void *request, int *done, int *bytes)
{
	return connection_test(request, done, bytes);
}

static ncclResult_t plugin_close(void *connection)
{
	if (connection)
		context_close_connection(connection);
	return ncclSuccess;
}

static ncclResult_t plugin_close_listener(void *listener)
{
	if (listener)
		context_close_listener(listener);
	return ncclSuccess;
}

__attribute__((visibility("default"))) const struct net_plugin ncclNetPlugin_v11 = {
	.name = PLUGIN_NAME,
	.init = plugin_init,
	.devices = plugin_devices,
	.getProperties = plugin_properties,
	.listen = plugin_listen,
	.connect = plugin_connect,
	.accept = plugin_accept,
	.regMr = plugin_register,
	.deregMr = plugin_deregister,
	.isend = plugin_send,
	.irecv = plugin_receive,
	.iflush = plugin_flush,
	.test = plugin_test,
	.closeSend = plugin_close,
	.closeRecv = plugin_close,
	.closeListen = plugin_close_listener,
	.finalize = plugin_finalize,
};
