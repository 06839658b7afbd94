/* Copies by the GPUs' copy engines. They launch no kernel, since a client's may be spinning. */
#include <stdlib.h>

#include "proxy/engine/rma/state.h"

/* Nothing in a convoy is signalled before its end. */
#define CONVOY_ERRANDS 32
#define CONVOY_BYTES (4 * MIB)
#define LONGEST_COPY_BYTES (8 * MIB)

int ferry_open(struct hosted *hosted)
{
	struct ferry *ferry;

	if (hosted->rma.ferry)
		return 0;
	ferry = calloc(1, sizeof(*ferry));
	if (!ferry)
		return -ENOMEM;
	list_init(&ferry->errands);
	list_init(&ferry->spares);
	list_init(&ferry->inboxes);
	list_init(&ferry->busy_inboxes);
	hosted->rma.ferry = ferry;
	return 0;
}

void ferry_free(struct hosted *hosted)
{
	if (!hosted->rma.ferry)
		return;
	inboxes_free(hosted);
	list_for_each_safe(errand, &hosted->rma.ferry->errands, struct errand, in_ferry)
		free(errand);
	free(hosted->rma.ferry);
}

struct errand *errand_new(struct hosted *hosted, uint64_t bytes)
{
	struct ferry *ferry = hosted->rma.ferry;
	struct errand *errand = list_first(&ferry->spares, struct errand, in_line);

	if (errand) {
		list_remove(&errand->in_line);
		list_remove(&errand->in_ferry);
	} else if (!(errand = malloc(sizeof(*errand)))) {
		site_fail_as(&hosted->site, -ENOMEM, "the daemon is out of memory");
		return NULL;
	}
	*errand = (struct errand){ .hosted = hosted, .is_back = true, .bytes = bytes };
	list_append(&ferry->errands, &errand->in_ferry);
	return errand;
}

void errand_drop(struct errand *errand)
{
	list_remove(&errand->in_line);
	errand->is_abandoned = true;
	if (errand->is_away)
		return;
	bounce_give_back(errand->hosted, &errand->bounce);
	list_append(&errand->hosted->rma.ferry->spares, &errand->in_line);
}

static struct errand **boarding_for(const struct hosted *hosted, struct device_queue_id queue)
{
	return &hosted->rma.ferry->boarding[queue.gpu][queue.lane];
}

static void end_boarding(const struct errand *leader)
{
	struct errand **boarding = boarding_for(leader->hosted, leader->work.queue);

	if (*boarding == leader)
		*boarding = NULL;
}

static int issue_convoy(struct device_work *work, struct device *device, struct fault *fault)
{
	struct errand *leader = CONTAINER_OF(work, struct errand, work);

	end_boarding(leader);
	list_for_each(errand, &leader->convoy, struct errand, in_convoy)
		if (device->ops->copy(device, work->queue, errand->to, errand->from, errand->bytes,
				      fault) < 0)
			return fault->code;
	return 0;
}

static void send_off(struct errand *errand, uint8_t gpu, enum device_lane lane);

static void come_back(struct errand *errand, bool ran)
{
	list_remove(&errand->in_convoy);
	if (ran && errand->onward && !errand->is_abandoned) {
		errand->from = errand->to;
		errand->to = errand->onward;
		errand->onward = NULL;
		send_off(errand, errand->onward_gpu, LANE_INBOUND);
		return;
	}
	errand->is_away = false;
	errand->is_back = ran;
	if (errand->to != bounce_address(errand->hosted, errand->bounce))
		bounce_give_back(errand->hosted, &errand->bounce);
	if (errand->is_abandoned)
		errand_drop(errand);
}

/* The leader comes last, since it holds the list and may lead another convoy next. */
static void convoy_done(struct device_work *work, bool ran)
{
	struct errand *leader = CONTAINER_OF(work, struct errand, work);

	end_boarding(leader);
	list_for_each_safe(errand, &leader->convoy, struct errand, in_convoy)
		if (errand != leader)
			come_back(errand, ran);
	come_back(leader, ran);
}

static void send_off(struct errand *errand, uint8_t gpu, enum device_lane lane)
{
	struct device_queue_id queue = { gpu, (uint8_t)lane };
	struct errand **boarding = boarding_for(errand->hosted, queue), *leader = *boarding;
	uint64_t cost = 2 * errand->bytes;

	errand->is_away = true;
	errand->is_back = false;
	if (leader && leader->work.calls < CONVOY_ERRANDS &&
	    leader->work.bytes + cost <= 2 * CONVOY_BYTES) {
		errand->work.queue = queue;
	} else {
		*boarding = leader = errand;
		list_init(&leader->convoy);
		leader->work = (struct device_work){ .queue = queue,
						     .issue = issue_convoy,
						     .done = convoy_done };
		device_submit(errand->hosted, &leader->work);
	}
	leader->work.calls++;
	leader->work.bytes += cost;
	list_append(&leader->convoy, &errand->in_convoy);
}

static struct errand *new_with_bounce(struct hosted *hosted, enum bounce_pool pool, uint64_t bytes)
{
	struct errand *errand;
	struct bounce bounce;

	if (!bounce_take(hosted, pool, bytes, &bounce))
		return NULL;
	errand = errand_new(hosted, bytes);
	if (errand)
		errand->bounce = bounce;
	else
		bounce_give_back(hosted, &bounce);
	return errand;
}

struct errand *errand_deliver(struct hosted *hosted, struct ferry_end to, const void *data,
			      uint64_t bytes)
{
	struct errand *errand = new_with_bounce(hosted, BOUNCE_SMALL, bytes);

	if (!errand)
		return NULL;
	errand->to = to.address;
	errand->from = memcpy(bounce_address(hosted, errand->bounce), data, bytes);
	send_off(errand, to.region->home.gpu, LANE_INBOUND);
	return errand;
}

struct errand *errand_collect(struct hosted *hosted, enum bounce_pool pool, struct ferry_end from,
			      uint64_t bytes)
{
	struct errand *errand = new_with_bounce(hosted, pool, bytes);

	if (!errand)
		return NULL;
	errand->to = bounce_address(hosted, errand->bounce);
	errand->from = from.address;
	send_off(errand, from.region->home.gpu, LANE_OUTBOUND);
	return errand;
}

static struct errand *relay(struct hosted *hosted, struct ferry_end to, struct ferry_end from,
			    uint64_t bytes)
{
	struct errand *errand =
		errand_collect(hosted, BOUNCE_FETCHES, from, MIN(bytes, BOUNCE_ROW_BYTES));

	if (errand) {
		errand->onward = to.address;
		errand->onward_gpu = to.region->home.gpu;
	}
	return errand;
}

static bool reaches(struct ferry_end own, struct ferry_end other)
{
	return own.region &&
	       (!other.region || other.region->home.reach & BIT(own.region->home.gpu));
}

struct errand *errand_copy(struct hosted *hosted, struct ferry_end to, struct ferry_end from,
			   uint64_t bytes)
{
	const struct region *copier = reaches(from, to) ? from.region : to.region;
	struct errand *errand;

	bytes = MIN(bytes, LONGEST_COPY_BYTES);
	if (to.address == from.address)
		return errand_new(hosted, bytes);
	if (to.region && from.region && !reaches(from, to) && !reaches(to, from))
		return relay(hosted, to, from, bytes);
	if (!copier || (!to.region && !pins_cover_for_gpus(hosted, to.address, bytes)) ||
	    (!from.region && !pins_cover_for_gpus(hosted, from.address, bytes)))
		return NULL;
	errand = errand_new(hosted, bytes);
	if (!errand)
		return NULL;
	errand->to = to.address;
	errand->from = from.address;
	send_off(errand, copier->home.gpu, copier == from.region ? LANE_OUTBOUND : LANE_INBOUND);
	return errand;
}

bool errands_touch_window(const struct hosted *hosted, const struct rma_window *window)
{
	list_for_each(errand, &hosted->rma.ferry->errands, struct errand, in_ferry)
		if (errand->is_away &&
		    (errand->windows[0] == window || errand->windows[1] == window))
			return true;
	return false;
}

/* The queues look after a region for the legs that they have been given, so this is for second
 * ones. */
bool errands_touch_memory(const struct hosted *hosted, const char *base, uint64_t bytes)
{
	list_for_each(errand, &hosted->rma.ferry->errands, struct errand, in_ferry)
		if (errand->is_away && ((uintptr_t)errand->onward - (uintptr_t)base < bytes ||
					(uintptr_t)errand->to - (uintptr_t)base < bytes))
			return true;
	return false;
}
