#include "tests/net/driver.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

const struct net_plugin *net;

static _Thread_local char warning[1024];
static _Atomic unsigned warnings;

static PRINTF_LIKE(5, 6) void keep_warning(int level, UNUSED unsigned long subsystems,
					   UNUSED const char *file, UNUSED int line,
					   const char *format, ...)
{
	va_list arguments;

	if (level != NET_LOG_WARN)
		return;
	va_start(arguments, format);
	vsnprintf(warning, sizeof(warning), format, arguments);
	va_end(arguments);
	warnings++;
}

const char *latest_warning(void)
{
	return warning;
}

unsigned warning_count(void)
{
	return warnings;
}

void *plugin_load(void)
{
	/* Away from the build tree, as in the GPU bundle, it is on the library path. */
	const char *path = access(PLUGIN_PATH, R_OK) == 0 ? PLUGIN_PATH : "libnccl-net-rail.so";
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);

	CHECK_THAT(library, "%s", dlerror());
	net = dlsym(library, "ncclNetPlugin_v11");
	CHECK(net);
	return library;
}

ncclResult_t context_try_open(void **context)
{
	if (!net)
		plugin_load();
	return net->init(context, COMM_ID, NULL, keep_warning, NULL);
}

void *context_open(void)
{
	void *context = NULL;

	CHECK_NET(context_try_open(&context));
	return context;
}

void handles_share(const struct rank *self, int from, struct handle *handles, size_t count)
{
	CHECK_OK(rail_broadcast(self->comm, handles, handles, count * sizeof(*handles), RAIL_U8,
				from, NULL, NULL));
}

void *await_connect(void *context, struct handle *handle)
{
	void *connection = NULL;

	while (not_yet(connection))
		CHECK_NET(net->connect(context, 0, handle, &connection, NULL));
	return connection;
}

void *await_accept(void *listener)
{
	void *connection = NULL;

	while (not_yet(connection))
		CHECK_NET(net->accept(listener, &connection, NULL));
	return connection;
}

void *connection_open(const struct rank *self, void *context)
{
	void *listener = NULL, *connection;
	struct handle handle;

	if (self->rank == RECEIVER)
		CHECK_NET(net->listen(context, 0, &handle, &listener));
	handles_share(self, RECEIVER, &handle, 1);
	if (self->rank == SENDER)
		return await_connect(context, &handle);
	connection = await_accept(listener);
	CHECK_NET(net->closeListen(listener));
	return connection;
}

void connection_close(const struct rank *self, void *connection)
{
	CHECK_NET((self->rank == SENDER ? net->closeSend : net->closeRecv)(connection));
}

struct end end_open(const struct rank *self)
{
	void *context = context_open();

	return (struct end){ context, connection_open(self, context) };
}

void end_close(const struct rank *self, struct end end)
{
	connection_close(self, end.connection);
	CHECK_NET(net->finalize(end.context));
}

static void *region_of(void *connection, const struct buffer *buffer)
{
	void *region = NULL;

	CHECK_NET(net->regMr(connection, buffer->data, buffer->bytes, NET_MEMORY_HOST, &region));
	CHECK(region);
	return region;
}

void *post_send(void *connection, const struct buffer *buffer, int tag)
{
	void *request = NULL;

	CHECK_NET(net->isend(connection, buffer->data, buffer->bytes, tag,
			     region_of(connection, buffer), NULL, &request));
	return request;
}

void *post_group(void *connection, int count, const struct buffer *buffers, const int *tags,
		 bool watched)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): NCCL passes its hint so. */
	void *request = watched ? (void *)NET_COMPLETION_OPTIONAL : NULL;
	void *data[MAX_RECVS], *regions[MAX_RECVS];
	size_t sizes[MAX_RECVS];
	int own_tags[MAX_RECVS];

	for (int i = 0; i < count; i++) {
		data[i] = buffers[i].data;
		sizes[i] = buffers[i].bytes;
		own_tags[i] = tags[i];
		regions[i] = region_of(connection, &buffers[i]);
	}
	CHECK_NET(net->irecv(connection, count, data, sizes, own_tags, regions, NULL, &request));
	CHECK((uintptr_t)request != NET_COMPLETION_OPTIONAL);
	return request;
}

void *post_receive(void *connection, const struct buffer *buffer, int tag)
{
	return post_group(connection, 1, buffer, &tag, false);
}

bool is_done(void *request, int *sizes)
{
	int done = -1;

	CHECK(request);
	CHECK_NET(net->test(request, &done, sizes));
	CHECK(done == 0 || done == 1);
	return done;
}

ncclResult_t await_result(void *request, int *sizes)
{
	ncclResult_t result = ncclSuccess;
	int done = 0;

	CHECK(request);
	while (not_yet(done || result != ncclSuccess))
		result = net->test(request, &done, sizes);
	return result;
}

size_t await_size(void *request)
{
	int size = -1;

	CHECK_NET(await_result(request, &size));
	return (size_t)size;
}

void check_received(struct buffer *buffer, size_t bytes, uint64_t seed)
{
	pattern_check(buffer->data, bytes, seed);
	CHECK(is_poison(buffer->data + bytes, buffer->bytes - bytes));
	buffer_free(buffer);
}

void send_pattern(void *connection, size_t bytes, uint64_t seed)
{
	struct buffer buffer = host_pattern(bytes, seed);

	CHECK_EQUAL(await_size(post_send(connection, &buffer, 0)), bytes);
	poison(buffer.data, bytes);
	buffer_free(&buffer);
}

void receive_pattern(void *connection, size_t bytes, uint64_t seed)
{
	struct buffer buffer = host_buffer(bytes);

	CHECK_EQUAL(await_size(post_receive(connection, &buffer, 0)), bytes);
	check_received(&buffer, bytes, seed);
}

void check_carries(const struct rank *self, void *connection, size_t bytes, uint64_t seed)
{
	(self->rank == SENDER ? send_pattern : receive_pattern)(connection, bytes, seed);
}

struct buffer host_buffer(size_t bytes)
{
	return buffer_new(NULL, PRIVATE, bytes);
}

struct buffer host_pattern(size_t bytes, uint64_t seed)
{
	return buffer_of(NULL, PRIVATE, bytes, seed);
}
