/* A communicator's life once it has been joined. */
#include "libclient/comm.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libclient/device/tender.h"
#include "libclient/request.h"
#include "libclient/rma/domain.h"
#include "libclient/wait.h"

/* Every member reads every inline input, so the limit falls as the site grows. */
#define SMALL_SITE_BYTES (64 * KIB)
#define LEAVE_PATIENCE_NS NS_PER_S

_Static_assert(RAIL_EAGER_BYTES == MESSAGE_EAGER_BYTES, "rail.h states the limit");
_Static_assert(RAIL_MAX_MESSAGES == MEMBER_MAX_MESSAGES, "rail.h states the limit");

static struct rail_comm *comm_of(struct site *site)
{
	return CONTAINER_OF(site, struct rail_comm, member.site);
}

static void wake_member(struct site *site, uint32_t member, uint32_t whom)
{
	if (comm_of(site)->pages[member])
		client_page_wake(comm_of(site)->pages[member], whom);
}

static void ring_daemon(struct site *site)
{
	struct rail_client *client = comm_of(site)->client;

	pthread_mutex_lock(&client->call_lock);
	call_log_write(&client->page->calls, comm_of(site)->site_key);
	pthread_mutex_unlock(&client->call_lock);
	eventfd_write(client->doorbell, 1);
}

static const struct site_host host = { mappings_resolve, wake_member, ring_daemon };

static int map_pages(struct rail_comm *comm)
{
	const struct site *site = &comm->member.site;

	comm->pages[site->self] = comm->client->page;
	for_each_bit(member, site->everyone & ~BIT(site->self)) {
		struct control_request request = {
			.kind = CONTROL_MAP_PAGE,
			.object = { .site = comm->site_key, .local = (uint32_t)member },
		};
		struct control_answer answer;
		struct control_fds fds;
		int r = rpc_call(&comm->client->rpc, &request, -1, RPC_PATIENCE_NS, &answer, &fds,
				 1);

		if (r == -ESRCH)
			continue;
		if (r < 0)
			return error_from(&answer.fault);
		r = map_and_close(fds.fds[0], sizeof(struct client_page),
				  (void **)&comm->pages[member]);
		if (r < 0)
			return error_from_errno(-r, "map another rank's page");
	}
	return 0;
}

static int open_member(struct rail_comm *comm, uint32_t self, uint64_t timeout_ns)
{
	const struct segment_header *header = comm->segment;
	struct topology *topology;
	int r = topology_new(header->ranks, segment_site_of(header), &topology);

	if (r >= 0)
		r = site_open(&comm->member.site, &host, comm->segment, topology, header->site,
			      &header->tuning, header->name, self);
	if (r >= 0)
		r = member_init(&comm->member, timeout_ns, request_ended);
	if (r < 0)
		return error_from_errno(-r, "open the communicator");
	comm->size = topology->ranks;
	comm->recorder.ring = trace_ring_of(comm->segment, comm->segment_bytes,
					    comm->member.site.member_count, self);
	comm->small_bytes = MIN(INLINE_BYTES, SMALL_SITE_BYTES / comm->member.site.member_count);
	return map_pages(comm);
}

static void tell_daemon_of_leaving(struct rail_client *client, uint64_t site_key, uint32_t self)
{
	struct control_request request = { .kind = CONTROL_LEAVE,
					   .object = { .site = site_key, .local = self } };
	struct control_answer answer;

	/* A daemon that does not answer will still read the request, if it ever runs again. */
	rpc_call(&client->rpc, &request, -1, LEAVE_PATIENCE_NS, &answer, NULL, 0);
}

/* Without the lock: nothing is pending and no thread is waiting. */
static void leave(struct rail_comm *comm, uint32_t self)
{
	tell_daemon_of_leaving(comm->client, comm->site_key, self);
	mappings_sweep(comm, true);
	map_clear(&comm->mappings);
	map_clear(&comm->exposed);
	member_destroy(&comm->member);
	for (uint32_t member = 0; member < SITE_MAX_RANKS; member++)
		if (comm->pages[member] && member != self)
			munmap(comm->pages[member], sizeof(struct client_page));
	if (comm->segment)
		munmap(comm->segment, comm->segment_bytes);
}

void comm_unref_and_unlock(struct rail_comm *comm)
{
	bool last = !--comm->references;

	comm_unlock(comm);
	if (!last)
		return;
	request_free_spares(comm);
	client_unref(comm->client);
	free(comm->parent_ranks);
	free(comm);
}

int comm_open(struct rail_client *client, const struct control_object *joined, int segment_fd,
	      uint64_t timeout_ns, bool exact, struct rail_comm **out)
{
	struct rail_comm *comm = calloc(1, sizeof(*comm));
	int r;

	if (!comm) {
		close(segment_fd);
		tell_daemon_of_leaving(client, joined->site, joined->local);
		return error_from_errno(ENOMEM, "join");
	}
	comm->client = client;
	comm->generation = client->generation;
	comm->site_key = joined->site;
	comm->segment_bytes = joined->bytes;
	comm->exact = exact;
	comm->references = 1;
	pthread_mutex_init(&comm->lock, NULL);
	list_init(&comm->held);
	list_init(&comm->mapped);
	list_init(&comm->domains);
	r = map_and_close(segment_fd, joined->bytes, &comm->segment);
	if (r < 0)
		error_from_errno(-r, "map the communicator's segment");
	else
		r = open_member(comm, joined->local, timeout_ns);
	if (r < 0) {
		leave(comm, joined->local);
		free(comm);
		return r;
	}
	/* Nearly all of it has never been touched, and a core dump would touch it. */
	madvise(comm->segment, comm->segment_bytes, MADV_DONTDUMP);
	atomic_fetch_add(&client->references, 1);
	pthread_mutex_lock(&client->lock);
	list_append(&client->comms, &comm->in_client);
	pthread_mutex_unlock(&client->lock);
	*out = comm;
	return 0;
}

bool comm_mark_leaving_if_idle(struct rail_comm *comm)
{
	bool idle;

	comm_lock(comm);
	idle = comm_is_idle(comm) && member_leave_if_idle(&comm->member);
	comm_unlock(comm);
	return idle;
}

static bool is_drained(void *comm)
{
	return comm_mark_leaving_if_idle(comm);
}

/* Nothing is pending. */
static void close_comm(struct rail_comm *comm)
{
	tender_forget(comm);
	pthread_mutex_lock(&comm->client->lock);
	list_remove(&comm->in_client);
	pthread_mutex_unlock(&comm->client->lock);
	/* Other threads' requests on it have ended too, so they let go once they are awake. */
	comm_lock(comm);
	comm->closed = true;
	while (comm->pollers || comm->sleepers) {
		comm_unlock(comm);
		client_page_wake(comm->client->page, SLEEPER_WAITER);
		usleep(100);
		comm_lock(comm);
	}
	comm_unlock(comm);
	leave(comm, comm->member.site.self);
	comm_lock(comm);
	comm_unref_and_unlock(comm);
}

static bool is_idle(void *comm)
{
	bool idle;

	comm_lock(comm);
	idle = comm_is_idle(comm);
	comm_unlock(comm);
	return idle;
}

int rail_comm_drain(rail_comm *comm, uint64_t timeout_ns)
{
	struct attendance attendance = { 0 };
	int r = comm_check(comm);
	bool idle;

	if (r < 0)
		return r;
	tender_catch_up();
	attendance_add(&attendance, comm);
	idle = attendance_wait(&attendance, is_idle, comm, clock_after(clock_now_ns(), timeout_ns));
	attendance_end(&attendance);
	/* What the last call used is then free for the next. */
	tender_catch_up();
	return site_failed(&comm->member.site) ? site_failure(&comm->member.site, error_slot())
					       : idle;
}

int rail_comm_destroy(rail_comm *comm)
{
	struct attendance attendance = { 0 };
	int r = comm_check(comm);

	if (r < 0)
		return r;
	domains_close(comm);
	tender_end_replays(comm);
	attendance_add(&attendance, comm);
	attendance_wait(&attendance, is_drained, comm, NEVER);
	attendance_end(&attendance);
	close_comm(comm);
	return 0;
}

int rail_comm_abandon(rail_comm *comm)
{
	int r = comm_check(comm);
	bool drained;

	if (r < 0)
		return r;
	tender_end_replays(comm);
	comm_lock(comm);
	drained = domains_are_flushed(comm) && !comm->stream_calls &&
		  (member_leave_if_idle(&comm->member) || member_abandon(&comm->member));
	comm_unlock(comm);
	if (!drained) {
		rail_comm_abort(comm);
		return rail_comm_destroy(comm);
	}
	domains_close(comm);
	close_comm(comm);
	return 0;
}

int rail_comm_abort(rail_comm *comm)
{
	int r = comm_check(comm);

	if (r < 0)
		return r;
	site_fail_as(&comm->member.site, FAULT_ABORTED, "rank %u aborted it", comm->member.rank);
	return 0;
}

int rail_comm_check(rail_comm *comm)
{
	int r = comm_check(comm);

	if (r < 0)
		return r;
	comm_lock(comm);
	wait_watch_daemon(comm, 0);
	r = member_check(&comm->member, error_slot());
	comm_unlock(comm);
	return r;
}

int rail_comm_set_timeout(rail_comm *comm, uint64_t timeout_ns)
{
	int r = comm_check(comm);

	if (r < 0)
		return r;
	comm_lock(comm);
	comm->member.timeout_ns = timeout_ns ? timeout_ns : comm->client->timeout_ns;
	comm_unlock(comm);
	return 0;
}

int rail_comm_rank(const rail_comm *comm)
{
	int r = comm_check(comm);

	return r < 0 ? r : (int)comm->member.rank;
}

int rail_comm_size(const rail_comm *comm)
{
	int r = comm_check(comm);

	return r < 0 ? r : (int)comm->size;
}
