/* A domain's life: creating, arming and destroying it. */
#include <stdlib.h>
#include <unistd.h>

#include "libclient/rma/on_gpu.h"
#include "libclient/rma/port.h"
#include "libclient/wait.h"

#define CREATING "create a one-sided domain"
#define HOLDER_NS (500 * NS_PER_MS)
#define COPIES_NS (10 * NS_PER_S)

struct offer {
	rail_shape shape;
	uint32_t latest_generation;
};

_Static_assert(sizeof(struct offer) % sizeof(uint64_t) == 0, "it travels as words");

int rma_refuse_closed(void)
{
	return error_set(RAIL_ERR_ARGUMENT, "the one-sided domain's communicator has been "
					    "destroyed; only rail_rma_destroy() is left");
}

/* Closing with a transfer under way fails the site, and the link then has to let go. */
static void await_daemon_hold(struct rail_comm *comm)
{
	const struct site *site = &comm->member.site;
	uint64_t deadline_ns = clock_now_ns() + HOLDER_NS;

	while (site_failed(site) && atomic_load(&site->header->daemon.busy) &&
	       clock_now_ns() < deadline_ns && !client_daemon_is_lost(comm->client, 0))
		usleep(200);
}

/* A GPU's copy cannot be called back, so the daemon closes nothing under one unless the site has
 * failed. */
static int close_after_copies(struct rail_comm *comm, struct control_request *request,
			      struct control_answer *answer)
{
	uint64_t deadline_ns = clock_now_ns() + COPIES_NS;
	int r;

	while ((r = rpc_call(&comm->client->rpc, request, -1, RPC_PATIENCE_NS, answer, NULL, 0)) ==
	       -EBUSY) {
		if (clock_now_ns() >= deadline_ns)
			site_fail_as(
				&comm->member.site, RAIL_ERR_STALE,
				"rank %u destroyed a window that copies by a GPU went on using; "
				"pass a release barrier before destroying one",
				comm->member.rank);
		usleep(200);
	}
	await_daemon_hold(comm);
	return r;
}

int rma_tell_daemon(struct rail_rma *rma, enum control_kind kind, const struct allocation *memory,
		    rail_window window, uint64_t offset, uint64_t bytes)
{
	struct rail_comm *comm = rma->comm;
	struct control_request request = {
		.kind = kind,
		.domain = { .object = { .site = comm->site_key,
					.bytes = bytes,
					.local = comm->member.site.self,
					.handle = memory ? memory->handle : 0 },
			    .spec = { .generation = rma->generation,
				      .shape = rma->view.shape,
				      .window = window,
				      .offset = offset } },
	};
	struct control_answer answer;
	int r = 0;

	if (memory) {
		comm_lock(comm);
		r = mappings_expose(comm, memory);
		comm_unlock(comm);
	}
	if (r < 0)
		return r;
	if (kind == CONTROL_CLOSE_DOMAIN || kind == CONTROL_CLOSE_WINDOW)
		r = close_after_copies(comm, &request, &answer);
	else
		r = rpc_call(&comm->client->rpc, &request, -1, RPC_PATIENCE_NS, &answer, NULL, 0);
	return r < 0 ? error_from(&answer.fault) : 0;
}

static int read_options(const rail_rma_options *given, rail_shape *shape, struct device **device)
{
	rail_rma_options options = { 0 };
	int r = options_read(&options, sizeof(options), given, "rail_rma_options");

	*shape = (rail_shape){ options.contexts ? options.contexts : 1, options.signals,
			       options.counters, options.barriers,
			       options.ring_entries ? options.ring_entries : DEFAULT_RING_ENTRIES };
	if (r >= 0)
		r = shape_check(shape, error_slot());
	return r < 0 ? r
		     : rma_read_device(options.flags, options.device, "rail_rma_options", device);
}

static int compare(const char *field, uint32_t own, uint32_t first)
{
	if (own == first)
		return 0;
	return error_set(RAIL_ERR_MISMATCH, "its rail_rma_options.%s is %u, but rank 0's is %u",
			 field, own, first);
}

/* A ring is the rank's own affair. */
static int compare_shapes(const rail_shape *own, const rail_shape *first)
{
	if (compare("contexts", own->contexts, first->contexts) < 0 ||
	    compare("signals", own->signals, first->signals) < 0 ||
	    compare("counters", own->counters, first->counters) < 0)
		return RAIL_ERR_MISMATCH;
	return compare("barriers", own->barriers, first->barriers);
}

static void free_domain(struct rail_rma *rma)
{
	struct rail_comm *comm = rma->comm;

	rma_gpu_free(rma->gpu);
	if (!comm->client->is_detached)
		rail_mem_free(comm->client, rma->view.area);
	free(rma);
	comm_lock(comm);
	comm_unref_and_unlock(comm);
}

/* The slots are zero because the area is fresh memory. */
static int open_area(struct rail_rma *rma, const rail_shape *shape, struct device *device)
{
	struct rail_comm *comm = rma->comm;
	const struct topology *topology = comm->member.site.topology;
	uint64_t bytes = domain_area_bytes(shape, topology);
	struct allocation *allocation = NULL;
	void *area;
	int r = rail_mem_alloc(comm->client, bytes, RAIL_MEM_HOST, &area);

	if (r < 0)
		return r;
	rma->view = domain_view(shape, topology, comm->member.rank, area);
	rma->view.owner = rma;
	domain_format(&rma->view, topology);
	r = device ? rma_gpu_open(rma, device, bytes) : 0;
	if (r >= 0)
		r = memory_use(comm->client, area, bytes, &allocation);
	if (!allocation)
		return r;
	r = rma_tell_daemon(rma, CONTROL_OPEN_DOMAIN, allocation, 0, 0, 0);
	atomic_fetch_sub(&allocation->users, 1);
	return r;
}

static int open_domain(struct rail_comm *comm, const rail_shape *shape, struct device *device,
		       struct rail_rma **out)
{
	struct rail_rma *rma = calloc(1, sizeof(*rma));
	int r;

	if (!rma)
		return error_from_errno(ENOMEM, CREATING);
	rma->comm = comm;
	rma->process = comm->generation;
	rma->generation = comm->latest_domain;
	comm_lock(comm);
	comm->references++;
	comm_unlock(comm);
	r = open_area(rma, shape, device);
	if (r < 0) {
		free_domain(rma);
		return r;
	}
	comm_lock(comm);
	list_append(&comm->domains, &rma->in_comm);
	comm_unlock(comm);
	*out = rma;
	return 0;
}

/* Every rank makes the same collective calls, whatever has gone wrong for it. */
int rail_rma_create(rail_comm *comm, const rail_rma_options *options, rail_rma **out)
{
	struct offer own = { 0 }, *all = NULL;
	struct device *device = NULL;
	struct rail_rma *rma = NULL;
	struct fault failure;
	int r = comm_check(comm), own_result;

	if (r < 0 || (r = agree_check_caller(CREATING)) < 0)
		return r;
	own_result = out ? read_options(options, &own.shape, &device) : error_null("rma");
	own.latest_generation = comm->latest_domain;
	r = agree_gather(comm, &own, sizeof(own) / sizeof(uint64_t), (void **)&all);
	if (r < 0)
		return r;
	for (uint32_t rank = 0; rank < comm->size; rank++)
		comm->latest_domain = MAX(comm->latest_domain, all[rank].latest_generation + 1);
	if (own_result >= 0)
		own_result = compare_shapes(&own.shape, &all->shape);
	free(all);
	if (own_result >= 0)
		own_result = open_domain(comm, &own.shape, device, &rma);
	r = agree_on_result(comm, own_result, CREATING);
	if (r >= 0 && out) {
		*out = rma;
		return 0;
	}
	failure = *error_slot();
	if (rma)
		rail_rma_destroy(rma);
	return error_from(&failure);
}

static void show_error(struct rail_rma *rma, int code)
{
	if (!rail_dev_error(&rma->view))
		rail_store32(&rail_head_of(&rma->view)->error, (uint32_t)-code);
	client_page_wake(rma->comm->client->page, SLEEPER_WAITER);
}

void rma_flush_all(struct rail_rma *rma)
{
	for (uint32_t context = 0; context < rma->view.shape.contexts; context++) {
		rma_count_posts(rma, context);
		rail_dev_flush(&rma->view, context);
	}
}

/* The area stays mapped, since a kernel may still be reading its error. */
static void close_domain(struct rail_rma *rma)
{
	struct rail_comm *comm = rma->comm;

	rma_flush_all(rma);
	rma_tell_daemon(rma, CONTROL_CLOSE_DOMAIN, NULL, 0, 0, 0);
	rma->closed = true;
	show_error(rma, RAIL_ERR_ABORTED);
	while (rma->waiters)
		usleep(100);
	for (size_t i = 0; i < RAIL_MAX_WINDOWS; i++)
		window_forget(&rma->windows[i]);
	comm_lock(comm);
	list_remove(&rma->in_comm);
	if (rma->gpu)
		rma->gpu->may_have_kernels = rma->arms;
	comm->arms -= rma->arms;
	rma->arms = 0;
	comm_unlock(comm);
}

int rail_rma_destroy(rail_rma *rma)
{
	if (!rma || rma->process != process_generation)
		return rma_check_handle(rma);
	if (!rma->closed)
		close_domain(rma);
	free_domain(rma);
	return 0;
}

void domains_close(struct rail_comm *comm)
{
	while (!list_empty(&comm->domains))
		close_domain(CONTAINER_OF(comm->domains.next, struct rail_rma, in_comm));
}

bool domains_are_flushed(const struct rail_comm *comm)
{
	list_for_each(rma, &comm->domains, struct rail_rma, in_comm) {
		for (uint32_t context = 0; context < rma->view.shape.contexts; context++) {
			rma_count_posts(rma, context);
			if (rail_dev_try_flush(&rma->view, context, NULL) != 1)
				return false;
		}
	}
	return true;
}

void domains_show_failure(struct rail_comm *comm, uint64_t now_ns)
{
	struct fault fault;

	wait_watch_daemon(comm, now_ns);
	list_for_each(rma, &comm->domains, struct rail_rma, in_comm)
		if (rma->gpu && rma->arms && !site_failed(&comm->member.site))
			rma_watch_gpu(rma);
	if (!site_failed(&comm->member.site))
		return;
	site_failure(&comm->member.site, &fault);
	list_for_each(rma, &comm->domains, struct rail_rma, in_comm)
		if (!rail_dev_error(&rma->view))
			show_error(rma, fault.code);
}

int rail_rma_check(rail_rma *rma)
{
	int r = rma_check_handle(rma);

	if (r < 0)
		return r;
	return rail_dev_error(&rma->view) ? rma_failure(rma) : rail_comm_check(rma->comm);
}

/* With the lock. */
static void count_arm(struct rail_rma *rma, int change)
{
	rma->arms += (uint32_t)change;
	rma->comm->arms += (uint32_t)change;
	__atomic_store_n(&rail_head_of(&rma->view)->armed, rma->arms > 0, __ATOMIC_SEQ_CST);
	site_ring_daemon(&rma->comm->member.site);
}

int rail_rma_arm(rail_rma *rma, rail_dev *dev)
{
	int r = rma_check_handle(rma);

	if (r < 0)
		return r;
	if (!dev)
		return error_null("dev");
	if (dev->size != sizeof(*dev))
		return error_set(
			RAIL_ERR_ARGUMENT,
			"rail_dev.size is %zu; set it to sizeof(rail_dev), which is %zu in "
			"this release",
			dev->size, sizeof(*dev));
	r = helper_start(rma->comm->client);
	if (r < 0)
		return r;
	comm_lock(rma->comm);
	count_arm(rma, 1);
	*dev = rma_kernel_view(rma);
	dev->timeout_ns = rma->comm->member.timeout_ns;
	comm_unlock(rma->comm);
	return 0;
}

int rail_rma_disarm(rail_rma *rma)
{
	int r = rma_check_handle(rma);

	if (r < 0)
		return r;
	comm_lock(rma->comm);
	if (rma->arms)
		count_arm(rma, -1);
	else
		r = error_set(RAIL_ERR_ARGUMENT,
			      "the domain is not armed; disarm once for each arm");
	comm_unlock(rma->comm);
	return r < 0 ? r : rail_rma_check(rma);
}

static int check_team(const struct rail_rma *rma, rail_peer peer)
{
	int r = rma_check_handle(rma);

	if (r < 0 || rail_dev_world_rank(&rma->view, peer) != RAIL_ANYONE)
		return r;
	return entry_refuse_peer(&rma->view, peer, error_slot());
}

int rail_team_size(const rail_rma *rma, rail_team team)
{
	int r = check_team(rma, rail_in_team(team, 0));

	return r < 0 ? r : (int)rma->view.team_size[team];
}

int rail_team_index(const rail_rma *rma, rail_team team)
{
	int r = check_team(rma, rail_in_team(team, 0));

	return r < 0 ? r : (int)rma->view.team_index[team];
}

int rail_team_world_rank(const rail_rma *rma, rail_peer peer)
{
	int r = check_team(rma, peer);

	return r < 0 ? r : (int)rail_dev_world_rank(&rma->view, peer);
}
