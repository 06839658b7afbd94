/* The entry points of transfers, waits and barriers: device.h's calls, behind their checks. */
#include "libclient/rma/on_gpu.h"
#include "libclient/rma/port.h"

/* For a call that needs the posters' state. */
static inline int check_for_host(const struct rail_rma *rma)
{
	int r = rma_check_handle(rma);

	return r < 0 || !rma->gpu ? r : rma_refuse_host_call(rma);
}

static int refuse(const struct rail_entry *entry, const struct fault *why)
{
	return error_set(why->code, "%s: %s", entry_name(entry->kind), why->text);
}

static int check_place(const struct rail_rma *rma, rail_place place, uint64_t bytes, uint32_t rank,
		       struct fault *why)
{
	const struct own_window *window = &rma->windows[window_index(place.window)];

	if (!place.window || window->id != place.window)
		return fault_set(why, RAIL_ERR_ARGUMENT,
				 "window %u is not this domain's, or has been destroyed",
				 place.window);
	if (range_fits(place.offset, bytes, window->bytes[rank]))
		return 0;
	return entry_refuse_range(place.offset, bytes, window->bytes[rank], rank, why);
}

static int check_entry(const struct rail_rma *rma, const struct rail_entry *entry,
		       struct fault *why)
{
	rail_peer peer = { entry->team, entry->peer };
	uint32_t rank = rail_dev_world_rank(&rma->view, peer);

	if (rank == RAIL_ANYONE)
		return entry_refuse_peer(&rma->view, peer, why);
	if (entry_check(&rma->view.shape, entry, why) < 0)
		return RAIL_ERR_ARGUMENT;
	if (entry->kind == RAIL_ENTRY_SIGNAL || entry->kind == RAIL_ENTRY_BARRIER)
		return 0;
	if (check_place(rma, rail_at(entry->remote_window, entry->remote_offset), entry->bytes,
			rank, why) < 0)
		return RAIL_ERR_ARGUMENT;
	return entry->kind == RAIL_ENTRY_VALUE
		       ? 0
		       : check_place(rma, rail_at(entry->local_window, entry->local_offset),
				     entry->bytes, rma->view.team_index[RAIL_TEAM_WORLD], why);
}

static int check_to_post(struct rail_rma *rma, const struct rail_entry *entry)
{
	int r = check_for_host(rma);
	struct fault why;

	if (r < 0)
		return r;
	if (check_entry(rma, entry, &why) < 0)
		return refuse(entry, &why);
	return rail_dev_error(&rma->view) || site_failed(&rma->comm->member.site) ? rma_failure(rma)
										  : 0;
}

__attribute__((noinline)) static int post(struct rail_rma *rma, uint32_t context,
					  struct rail_entry entry)
{
	int r = check_to_post(rma, &entry);

	return r < 0 ? r : rail_dev_post(&rma->view, context, entry);
}

static inline bool holds(const struct rail_rma *rma, rail_place place, uint64_t bytes,
			 uint32_t rank)
{
	const struct own_window *window = &rma->windows[window_index(place.window)];

	return place.window && window->id == place.window &&
	       range_fits(place.offset, bytes, window->bytes[rank]);
}

/* check_to_post() for the commonest call, with nothing to say if it fails. */
static inline bool is_good_put(const struct rail_rma *rma, rail_peer peer, rail_place to,
			       rail_place from, uint64_t bytes, rail_notify notify)
{
	const rail_dev *view;
	uint32_t rank;

	if (!rma || rma->process != process_generation || rma->gpu ||
	    atomic_load_explicit(&rma->closed, memory_order_relaxed))
		return false;
	view = &rma->view;
	rank = rail_dev_world_rank(view, peer);
	return rank != RAIL_ANYONE && notify_is_good(&view->shape, notify) &&
	       holds(rma, to, bytes, rank) &&
	       holds(rma, from, bytes, view->team_index[RAIL_TEAM_WORLD]) &&
	       !rail_dev_error(view) && !site_failed(&rma->comm->member.site);
}

__attribute__((flatten)) int rail_put(rail_rma *rma, uint32_t context, rail_peer peer,
				      rail_place to, rail_place from, uint64_t bytes,
				      rail_notify notify)
{
	if (is_good_put(rma, peer, to, from, bytes, notify))
		return rail_dev_post(&rma->view, context,
				     rail_entry_for(RAIL_ENTRY_PUT, peer, to, from, bytes, notify));
	return post(rma, context, rail_entry_for(RAIL_ENTRY_PUT, peer, to, from, bytes, notify));
}

int rail_put_value(rail_rma *rma, uint32_t context, rail_peer peer, rail_place to, uint64_t value,
		   uint32_t bytes, rail_notify notify)
{
	return post(rma, context,
		    rail_entry_for(RAIL_ENTRY_VALUE, peer, to, rail_at(0, value), bytes, notify));
}

int rail_get(rail_rma *rma, uint32_t context, rail_peer peer, rail_place to, rail_place from,
	     uint64_t bytes, rail_notify notify)
{
	return post(rma, context, rail_entry_for(RAIL_ENTRY_GET, peer, from, to, bytes, notify));
}

int rail_signal(rail_rma *rma, uint32_t context, rail_peer peer, rail_notify notify)
{
	return post(
		rma, context,
		rail_entry_for(RAIL_ENTRY_SIGNAL, peer, rail_at(0, 0), rail_at(0, 0), 0, notify));
}

/* Makes device.h's call on the domain, if a host thread may. */
#define ON_DOMAIN(call, ...) \
	(check_for_host(rma) < 0 ? error_slot()->code : call(&rma->view, __VA_ARGS__))

int rail_team_barrier(rail_rma *rma, uint32_t context, uint32_t barrier, rail_team team,
		      rail_barrier_kind kind)
{
	struct rail_entry entry = { .add = kind,
				    .signal = barrier,
				    .kind = RAIL_ENTRY_BARRIER,
				    .team = (uint8_t)MIN((uint32_t)team, RAIL_TEAMS) };
	int r = check_to_post(rma, &entry);

	return r < 0 ? r : rail_dev_barrier(&rma->view, context, barrier, team, kind);
}

int rail_flush(rail_rma *rma, uint32_t context)
{
	int r = rma_check_handle(rma);

	if (r < 0)
		return r;
	rma_count_posts(rma, context);
	return rail_dev_flush(&rma->view, context);
}

int rail_try_flush(rail_rma *rma, uint32_t context, uint64_t *mark)
{
	int r = rma_check_handle(rma);

	if (r < 0)
		return r;
	if (!mark || !*mark)
		rma_count_posts(rma, context);
	r = rail_dev_try_flush(&rma->view, context, mark);
	if (r == 1 || (r < 0 && context >= rma->view.shape.contexts))
		return r;
	return rail_rma_check(rma);
}

int rail_signal_read(rail_rma *rma, uint32_t context, uint32_t signal, uint64_t *value)
{
	return value ? ON_DOMAIN(rail_dev_signal_read, context, signal, value)
		     : error_null("value");
}

int rail_signal_wait(rail_rma *rma, uint32_t context, uint32_t signal, uint64_t least,
		     uint32_t bits)
{
	return ON_DOMAIN(rail_dev_signal_wait, context, signal, least, bits);
}

int rail_signal_wait_from(rail_rma *rma, uint32_t context, uint32_t signal, uint64_t least,
			  uint32_t bits, uint32_t from)
{
	return ON_DOMAIN(rail_dev_signal_wait_from, context, signal, least, bits, from);
}

int rail_signal_reset(rail_rma *rma, uint32_t context, uint32_t signal, uint64_t value)
{
	return ON_DOMAIN(rail_dev_signal_reset, context, signal, value);
}

int rail_shadow_add(rail_rma *rma, uint32_t context, uint32_t signal, uint64_t add,
		    uint64_t *shadow)
{
	return ON_DOMAIN(rail_dev_shadow_add, context, signal, add, shadow);
}

int rail_shadow_wait(rail_rma *rma, uint32_t context, uint32_t signal, uint32_t bits)
{
	return ON_DOMAIN(rail_dev_shadow_wait, context, signal, bits);
}

int rail_shadow_follow(rail_rma *rma, uint32_t context, uint32_t signal, uint64_t least_gain,
		       uint32_t bits, uint64_t *gain)
{
	return ON_DOMAIN(rail_dev_shadow_follow, context, signal, least_gain, bits, gain);
}

int rail_counter_read(rail_rma *rma, uint32_t context, uint32_t counter, uint64_t *value)
{
	return value ? ON_DOMAIN(rail_dev_counter_read, context, counter, value)
		     : error_null("value");
}

int rail_counter_wait(rail_rma *rma, uint32_t context, uint32_t counter, uint64_t least,
		      uint32_t bits)
{
	return ON_DOMAIN(rail_dev_counter_wait, context, counter, least, bits);
}

int rail_counter_reset(rail_rma *rma, uint32_t context, uint32_t counter, uint64_t value)
{
	return ON_DOMAIN(rail_dev_counter_reset, context, counter, value);
}

static int check_readable(const void *word)
{
	struct gpu_pointer_info info;
	int r = gpu_classify(word, &info, error_slot());

	if (r < 0 || info.kind != GPU_POINTER_DEVICE)
		return r;
	return error_set(
		RAIL_ERR_ARGUMENT,
		"the word at %p is in device memory, which a host thread cannot read; wait "
		"for it in a kernel, or for a signal",
		word);
}

int rail_value_wait(rail_rma *rma, const void *word, uint64_t least, uint32_t bits, uint32_t from)
{
	int r;

	if (!word)
		return error_null("word");
	if ((uintptr_t)word % (bits <= 32 ? 4 : 8))
		return error_set(RAIL_ERR_ARGUMENT, "a word of %u bits cannot lie at %p; align it",
				 bits, word);
	r = rma_check_handle(rma);
	if (r >= 0 && rma->has_had_device_window)
		r = check_readable(word);
	return r < 0 ? r : rail_dev_value_wait(&rma->view, word, least, bits, from);
}
