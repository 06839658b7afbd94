#include "libclient/client.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libclient/comm.h"
#include "libclient/device/keeper.h"
#include "libclient/device/tender.h"
#include "libclient/locate.h"
#include "libclient/settings.h"

#define LIFE_CHECK_NS (50 * NS_PER_MS)
#define ATTACH_ATTEMPTS 3

int map_and_close(int fd, uint64_t bytes, void **memory)
{
	int r = shared_memory_map(fd, bytes, memory);

	close(fd);
	return r;
}

void client_unref(struct rail_client *client)
{
	if (atomic_fetch_sub(&client->references, 1) > 1)
		return;
	if (client->page)
		munmap(client->page, sizeof(*client->page));
	memory_forget_all(client);
	free(client);
}

static void close_descriptors(struct rail_client *client)
{
	rpc_destroy(&client->rpc);
	if (client->doorbell >= 0)
		close(client->doorbell);
	if (client->completion_fd >= 0)
		close(client->completion_fd);
}

static int greet(struct rail_client *client, const char *dir, const struct settings *settings)
{
	struct control_request request = { .kind = CONTROL_ATTACH,
					   .attach = { .control_version = CONTROL_VERSION,
						       .layout_version = LAYOUT_VERSION,
						       .weight = settings->weight } };
	struct control_answer answer;
	struct control_fds fds;
	char found[PATH_MAX];
	int r;

	request.attach.is_unnamed = settings->is_unnamed;
	text_copy(request.attach.job, sizeof(request.attach.job), settings->job);
	/* A per-user daemon may have been exiting as it accepted the connection. */
	for (int attempt = 1;; attempt++) {
		r = locate_daemon(dir, found, error_slot());
		if (r < 0)
			return r;
		client->rpc.socket = r;
		r = rpc_call(&client->rpc, &request, -1, RPC_PATIENCE_NS, &answer, &fds, 3);
		if (r >= 0)
			break;
		if (!client->rpc.closed || r != FAULT_DAEMON_LOST || attempt == ATTACH_ATTEMPTS)
			return error_set(r, "cannot attach at %s: %s", found, answer.fault.text);
		rpc_destroy(&client->rpc);
		rpc_init(&client->rpc);
	}
	client->doorbell = fds.fds[1];
	client->rpc.lifeline.fd = fds.fds[2];
	client->place = answer.place;
	r = map_and_close(fds.fds[0], sizeof(*client->page), (void **)&client->page);
	client->rpc.lifeline.page = client->ties.page = client->page;
	return r < 0 ? error_from_errno(-r, "map the client's page") : 0;
}

int rail_attach(const rail_attach_options *given, rail_client **out)
{
	rail_attach_options options = { 0 };
	struct settings settings;
	struct rail_client *client;
	int r = options_read(&options, sizeof(options), given, "rail_attach_options");

	if (r < 0)
		return r;
	if (!out)
		return error_null("client");
	r = settings_read(&settings, &options);
	if (r < 0)
		return r;
	client = malloc(sizeof(*client));
	if (!client)
		return error_from_errno(ENOMEM, "attach");
	*client = (struct rail_client){
		.references = 1,
		.doorbell = -1,
		.call_lock = PTHREAD_MUTEX_INITIALIZER,
		.completion_fd = -1,
		.claims = settings.claims,
		.exact = settings.exact,
		.timeout_ns = settings.timeout_ns,
		.slice_bytes = settings.slice_bytes,
		.detach_lock = PTHREAD_MUTEX_INITIALIZER,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.memory_lock = PTHREAD_MUTEX_INITIALIZER,
		.helper_lock = PTHREAD_MUTEX_INITIALIZER,
		.ties.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	rpc_init(&client->rpc);
	list_init(&client->comms);
	r = greet(client, options.dir, &settings);
	if (r < 0) {
		close_descriptors(client);
		client_unref(client);
		return r;
	}
	process_add_client(client);
	*out = client;
	return 0;
}

static struct rail_comm *first_comm(struct rail_client *client)
{
	struct rail_comm *comm;

	pthread_mutex_lock(&client->lock);
	comm = list_first(&client->comms, struct rail_comm, in_client);
	pthread_mutex_unlock(&client->lock);
	return comm;
}

int rail_detach(rail_client *client)
{
	struct rail_comm *comm;
	int r = client_check(client);

	if (r < 0)
		return r;
	tender_catch_up();
	pthread_mutex_lock(&client->lock);
	client->is_detaching = true;
	list_for_each(each, &client->comms, struct rail_comm, in_client)
		if (!comm_mark_leaving_if_idle(each))
			site_fail_as(&each->member.site, FAULT_ABORTED,
				     "rank %u detached with operations pending", each->member.rank);
	pthread_mutex_unlock(&client->lock);
	while ((comm = first_comm(client)))
		rail_comm_destroy(comm);
	helper_stop(client);
	process_remove_client(client);
	memory_unmap_all(client);
	pthread_mutex_lock(&client->detach_lock);
	client->is_detached = true;
	pthread_mutex_unlock(&client->detach_lock);
	close_descriptors(client);
	client_unref(client);
	keeper_sweep();
	return 0;
}

int rail_client_check(rail_client *client)
{
	int r = client_check(client);

	return r >= 0 && client_daemon_is_lost(client, 0) ? rpc_lost(error_slot()) : r;
}

int rail_client_fd(rail_client *client)
{
	int r = client_check(client), none = -1;

	if (r < 0)
		return r;
	if (client->completion_fd >= 0)
		return client->completion_fd;
	r = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (r < 0)
		return error_from_errno(errno, "create an eventfd");
	if (!atomic_compare_exchange_strong(&client->completion_fd, &none, r))
		close(r);
	/* A request may have ended before there was a descriptor to say so. */
	if (client->has_helper)
		eventfd_write(client->completion_fd, 1);
	return client->completion_fd;
}

bool client_daemon_is_lost(struct rail_client *client, uint64_t now_ns)
{
	if (client->daemon_lost || (now_ns && now_ns < client->next_life_check_ns))
		return client->daemon_lost;
	now_ns = now_ns ? now_ns : clock_now_ns();
	client->next_life_check_ns = now_ns + LIFE_CHECK_NS;
	if (lifeline_is_cut(&client->rpc.lifeline, client->rpc.socket))
		client->daemon_lost = true;
	return client->daemon_lost;
}
