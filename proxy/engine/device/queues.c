/* Gives the sites' works their turns on the GPUs' queues, and sees them end. */
#include "base/clock.h"
#include "proxy/engine/device/packing.h"
#include "proxy/engine/state.h"

/* Enough to keep a GPU busy across a poll, and so the most that another job's work waits for. */
#define MOST_ISSUED_WORKS 8
#define MOST_ISSUED_BYTES (64 * MIB)
/* A driver's own queue is finite, and a call that finds it full blocks the thread. */
#define MOST_ISSUED_CALLS 128

/* Even the smallest call takes about as long as moving this much. */
#define LAUNCH_BYTES MIB

#define SHORTEST_POLL_NS (5 * NS_PER_US)
#define LONGEST_POLL_NS NS_PER_MS
#define WAIT_PER_POLL 8
/* A fault never shows in the word, so a queue that stands still is asked this often. */
#define CHECK_NS NS_PER_MS
#define STUCK_NS (100 * NS_PER_MS)

void device_queues_init(struct device_queues *queues)
{
	list_init(&queues->active);
	list_init(&queues->spare_parts);
	list_init(&queues->busy_parts);
	for (uint32_t gpu = 0; gpu < DEVICE_MOST_GPUS; gpu++) {
		for (uint32_t lane = 0; lane < DEVICE_MOST_LANES; lane++) {
			struct device_queue *queue = &queues->all[gpu][lane];

			queue->id = (struct device_queue_id){ (uint8_t)gpu, (uint8_t)lane };
			list_init(&queue->waiting);
			list_init(&queue->issued);
		}
	}
}

static struct device_queue *queue_of(const struct device_work *work)
{
	return &work->hosted->engine->devices.all[work->queue.gpu][work->queue.lane];
}

void device_submit(struct hosted *hosted, struct device_work *work)
{
	struct device_queue *queue;

	work->hosted = hosted;
	work->serial = ++hosted->device.last_serial;
	queue = queue_of(work);
	hosted->site.holds++;
	list_append(&hosted->device.works, &work->in_site);
	list_append(&queue->waiting, &work->in_queue);
	if (!list_linked(&queue->in_active))
		list_append(&hosted->engine->devices.active, &queue->in_active);
}

bool device_is_behind(const struct hosted *hosted, uint64_t serial)
{
	const struct device_work *oldest =
		list_first(&hosted->device.works, struct device_work, in_site);

	return oldest && oldest->serial <= serial;
}

int device_awaited_gpu(const struct hosted *hosted)
{
	list_for_each(work, &hosted->device.works, struct device_work, in_site)
		if (queue_of(work)->issued_count &&
		    hosted->engine->now_ns >= queue_of(work)->moved_ns + STUCK_NS)
			return work->queue.gpu;
	return -1;
}

void device_fail(struct hosted *hosted, uint32_t gpu, const struct fault *cause)
{
	site_fail_as(&hosted->site, FAULT_DEVICE, "the daemon of node %s failed on its GPU %u: %s",
		     hosted->peers[hosted->site.index].place.name, gpu, cause->text);
	hosted_heat(hosted);
}

static bool has_given_up(const struct hosted *hosted)
{
	return hosted->failure.code || hosted->closing || site_failed(&hosted->site);
}

static void end(struct device_work *work, bool ran)
{
	struct hosted *hosted = work->hosted;

	list_remove(&work->in_queue);
	list_remove(&work->in_site);
	work->done(work, ran && !has_given_up(hosted));
	if (hosted->device.packing)
		packing_return_loans(hosted);
	site_release(&hosted->site);
	hosted_heat(hosted);
}

/* Ends the works up to `ticket`; with a fault, as failures. */
static bool retire(struct engine *engine, struct device_queue *queue, uint32_t ticket,
		   const struct fault *fault)
{
	struct device_work *work;
	bool moved = false;

	while ((work = list_first(&queue->issued, struct device_work, in_queue)) &&
	       (int32_t)(ticket - work->ticket) >= 0) {
		queue->issued_count--;
		queue->issued_bytes -= work->bytes;
		queue->issued_calls -= work->calls;
		queue->moved_ns = engine->now_ns;
		if (fault)
			device_fail(work->hosted, queue->id.gpu, fault);
		end(work, !fault);
		moved = true;
	}
	return moved;
}

static bool collect(struct engine *engine, struct device_queue *queue)
{
	struct device *device = engine->config.device;
	struct fault fault;
	int r;

	if (retire(engine, queue, device->ops->reached(device, queue->id), NULL))
		return true;
	if (!queue->issued_count ||
	    engine->now_ns < MAX(queue->moved_ns, queue->checked_ns) + CHECK_NS)
		return false;
	queue->checked_ns = engine->now_ns;
	r = device->ops->check(device, queue->id, &fault);
	return r && retire(engine, queue, queue->last_ticket, r < 0 ? &fault : NULL);
}

static bool goes_before(const struct device_work *work, const struct device_work *earlier)
{
	const struct share *share = work->hosted->device.share;

	if (work->is_relayed != earlier->is_relayed)
		return earlier->is_relayed;
	return share != earlier->hosted->device.share &&
	       share_precedes(share, earlier->hosted->device.share, SHARE_PROXY);
}

static struct device_work *next_work(const struct device_queue *queue)
{
	struct device_work *best = NULL;

	list_for_each(work, &queue->waiting, struct device_work, in_queue)
		if (!best || goes_before(work, best))
			best = work;
	return best;
}

/* Even if it fails, part of it may be on the GPU, so it ends only when the queue has passed it. */
static void issue(struct engine *engine, struct device_queue *queue, struct device_work *work)
{
	struct device *device = engine->config.device;
	struct hosted *hosted = work->hosted;
	struct fault fault;

	if (!queue->issued_count++)
		queue->moved_ns = engine->now_ns;
	queue->issued_bytes += work->bytes;
	queue->issued_calls += work->calls;
	work->ticket = ++queue->last_ticket;
	list_remove(&work->in_queue);
	list_append(&queue->issued, &work->in_queue);
	share_charge(hosted->device.share, SHARE_PROXY,
		     work->bytes + MAX(work->calls, 1) * LAUNCH_BYTES);
	terms_count(hosted, SHARE_PROXY, work->bytes);
	if (work->issue(work, device, &fault) < 0)
		device_fail(hosted, queue->id.gpu, &fault);
	if (device->ops->mark(device, queue->id, work->ticket, &fault) < 0)
		device_fail(hosted, queue->id.gpu, &fault);
}

static bool has_room(const struct device_queue *queue)
{
	if (queue->issued_calls >= MOST_ISSUED_CALLS)
		return false;
	/* One work of any size may follow the one that runs, or the GPU would idle between them. */
	return queue->issued_count < 2 ||
	       (queue->issued_count < MOST_ISSUED_WORKS && queue->issued_bytes < MOST_ISSUED_BYTES);
}

static bool dispatch(struct engine *engine, struct device_queue *queue)
{
	bool moved = false;

	/* These need no room, so a stuck GPU keeps no site that it has not begun on. */
	list_for_each_safe(work, &queue->waiting, struct device_work, in_queue) {
		if (has_given_up(work->hosted)) {
			end(work, false);
			moved = true;
		}
	}
	while (has_room(queue) && !list_empty(&queue->waiting)) {
		struct device_work *work = next_work(queue);

		if (has_given_up(work->hosted))
			end(work, false);
		else
			issue(engine, queue, work);
		moved = true;
	}
	return moved;
}

bool devices_progress(struct engine *engine)
{
	bool moved = false;

	list_for_each_safe(queue, &engine->devices.active, struct device_queue, in_active) {
		moved |= collect(engine, queue);
		moved |= dispatch(engine, queue);
		if (!queue->issued_count && list_empty(&queue->waiting))
			list_remove(&queue->in_active);
	}
	return moved;
}

/* A GPU cannot wake the thread, which looks less often the longer it has waited. */
uint64_t devices_deadline(const struct engine *engine)
{
	uint64_t deadline_ns = NEVER, now_ns = engine->now_ns;

	list_for_each(queue, &engine->devices.active, struct device_queue, in_active) {
		uint64_t nap_ns = (now_ns - MIN(queue->moved_ns, now_ns)) / WAIT_PER_POLL;

		if (has_room(queue) && !list_empty(&queue->waiting))
			return now_ns;
		nap_ns = CLAMP(nap_ns, SHORTEST_POLL_NS, LONGEST_POLL_NS);
		deadline_ns = MIN(deadline_ns, now_ns + nap_ns);
	}
	return deadline_ns;
}

bool devices_drain(struct engine *engine, bool insist)
{
	static const struct fault late = { FAULT_DEVICE,
					   "its work had not ended when the daemon was replaced" };
	bool drained = true;

	devices_progress(engine);
	list_for_each(hosted, &engine->sites, struct hosted, in_sites) {
		const struct device_work *work =
			list_first(&hosted->device.works, struct device_work, in_site);

		if (work && insist) {
			device_fail(hosted, work->queue.gpu, &late);
			hosted_has_failed(hosted);
		}
		drained &= !work || insist;
		device_flush(hosted);
	}
	return drained;
}

void device_forget(struct hosted *hosted)
{
	list_for_each_safe(work, &hosted->device.works, struct device_work, in_site) {
		list_remove(&work->in_queue);
		list_remove(&work->in_site);
	}
	packing_free(hosted->device.packing);
}
