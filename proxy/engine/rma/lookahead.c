/*
 * Reads a ring ahead of its main path, and begins the copies that its entries need. Transfers may
 * land in any order, so one within the site is done outright; one that leaves has its source
 * staged. It stops at what it cannot make sense of, and the main path says why when it gets there.
 */
#include "proxy/engine/rma/state.h"

#define MOST_ERRANDS 256
#define MOST_STAGED_BLOCKS (3 * BOUNCE_ROW_BLOCKS)
#define STEPS_PER_TURN 256

static struct context *context_of(const struct posting *posting)
{
	return &posting->domain->contexts[posting->context];
}

static bool precedes(uint64_t ticket, uint64_t start, uint64_t other_ticket, uint64_t other_start)
{
	return ticket < other_ticket || (ticket == other_ticket && start < other_start);
}

static void reach(struct lookahead *ahead, uint64_t ticket, uint64_t start)
{
	if (precedes(ahead->ticket, ahead->start, ticket, start)) {
		ahead->ticket = ticket;
		ahead->start = start;
	}
}

static uint32_t staged_blocks(const struct errand *errand)
{
	return errand->windows[1] ? 0 : errand->bounce.blocks;
}

/* An errand is the next for the lookahead, or else one for the main path that it passed over. */
static void enlist(struct context *context, struct errand *errand, uint64_t ticket, uint64_t start)
{
	struct lookahead *ahead = &context->ahead;
	bool was_passed = precedes(ticket, start, ahead->ticket, ahead->start);

	errand->ticket = ticket;
	errand->start = start;
	list_append(was_passed ? ahead->errands.next : &ahead->errands, &errand->in_line);
	ahead->count++;
	ahead->blocks += staged_blocks(errand);
	reach(ahead, ticket, start + errand->bytes);
}

static struct errand *first_errand(const struct context *context)
{
	return list_first(&context->ahead.errands, struct errand, in_line);
}

static void drop_first(struct context *context)
{
	struct errand *errand = first_errand(context);

	context->ahead.count--;
	context->ahead.blocks -= staged_blocks(errand);
	errand_drop(errand);
}

struct bounce lookahead_retire(struct context *context)
{
	struct errand *errand = first_errand(context);
	struct bounce bounce = errand->bounce;

	context->ahead.blocks -= staged_blocks(errand);
	errand->bounce = (struct bounce){ 0 };
	drop_first(context);
	return bounce;
}

void lookahead_clear(struct context *context)
{
	while (context->ahead.count)
		drop_first(context);
}

/* An errand is left behind only if the client has written over its entry. */
struct errand *lookahead_find(struct context *context, uint64_t start)
{
	struct errand *errand;

	while ((errand = first_errand(context)) &&
	       precedes(errand->ticket, errand->start, context->taken, start))
		drop_first(context);
	return errand && errand->ticket == context->taken && errand->start == start ? errand : NULL;
}

static bool overlaps(struct ferry_end a, struct ferry_end b, uint64_t bytes)
{
	uintptr_t low = MIN((uintptr_t)a.address, (uintptr_t)b.address);
	uintptr_t high = MAX((uintptr_t)a.address, (uintptr_t)b.address);

	return low != high && high - low < bytes;
}

static bool begin_within(const struct posting *posting, const struct rma_window *theirs,
			 uint64_t ticket, uint64_t start)
{
	const struct rail_entry *entry = &posting->entry;
	struct domain *domain = posting->domain;
	struct ferry_end remote = window_end(theirs, entry->remote_offset + start), local;
	bool is_get = entry->kind == RAIL_ENTRY_GET;
	struct errand *errand;
	struct fault why;

	if (!posting->window) {
		errand = errand_deliver(domain->hosted, window_end(theirs, entry->remote_offset),
					&entry->local_offset, entry->bytes);
	} else {
		local = window_end(posting->window, entry->local_offset + start);
		if (overlaps(local, remote, entry->bytes)) {
			fault_set(&why, -EINVAL,
				  "its two ends overlap, which a GPU cannot copy; go by way of "
				  "other memory");
			verdict_refuse(domain->hosted, entry->kind, domain->rank, domain->rank,
				       &why);
			return false;
		}
		errand = errand_copy(domain->hosted, is_get ? local : remote,
				     is_get ? remote : local, entry->bytes - start);
	}
	if (!errand)
		return false;
	errand->windows[0] = posting->window;
	errand->windows[1] = theirs;
	enlist(context_of(posting), errand, ticket, start);
	return true;
}

void lookahead_begin_within(const struct posting *posting, const struct rma_window *theirs,
			    uint64_t start)
{
	begin_within(posting, theirs, context_of(posting)->taken, start);
}

/* A short piece travels in its order, which the CPU writes. */
static enum device_access access_to(const struct posting *posting, const struct peer_site *peer,
				    uint64_t bytes)
{
	struct hosted *hosted = posting->domain->hosted;

	return bytes <= hosted->site.tuning.eager_bytes
		       ? ACCESS_STAGED
		       : device_nic_access(hosted, peer, posting->window->region);
}

static bool stage(const struct posting *posting, uint64_t ticket, uint64_t start, uint64_t bytes)
{
	struct errand *errand = errand_collect(
		posting->domain->hosted, BOUNCE_PUTS,
		window_end(posting->window, posting->entry.local_offset + start), bytes);

	if (!errand)
		return false;
	errand->windows[0] = posting->window;
	enlist(context_of(posting), errand, ticket, start);
	return true;
}

bool lookahead_has_source(const struct posting *posting, const struct peer_site *peer,
			  uint64_t start, uint64_t bytes, struct errand **staged)
{
	struct context *context = context_of(posting);
	enum device_access access;

	*staged = lookahead_find(context, start);
	if (*staged && (*staged)->bytes == bytes && staged_blocks(*staged))
		return (*staged)->is_back;
	if (*staged)
		drop_first(context);
	*staged = NULL;
	access = access_to(posting, peer, bytes);
	if (access == ACCESS_STAGED)
		stage(posting, context->taken, start, bytes);
	return access == ACCESS_DIRECT;
}

static const struct rma_window *window_holding(struct domain *domain, rail_window id,
					       uint64_t offset, uint64_t bytes)
{
	const struct rma_window *window = domain ? domain_window(domain, id) : NULL;

	return window && range_fits(offset, bytes, window->bytes) ? window : NULL;
}

static bool pass_entry(struct lookahead *ahead)
{
	reach(ahead, ahead->ticket + 1, 0);
	return true;
}

static bool step_within(const struct posting *posting, uint32_t member)
{
	const struct rail_entry *entry = &posting->entry;
	const struct domain *domain = posting->domain;
	struct lookahead *ahead = &context_of(posting)->ahead;
	const struct rma_window *theirs =
		window_holding(domain_find(domain->hosted, member, domain->generation),
			       entry->remote_window, entry->remote_offset, entry->bytes);

	if (!theirs)
		return false;
	return posting_needs_gpu(posting, theirs)
		       ? begin_within(posting, theirs, ahead->ticket, ahead->start)
		       : pass_entry(ahead);
}

static bool step_outward(const struct posting *posting, const struct peer_site *peer)
{
	struct lookahead *ahead = &context_of(posting)->ahead;
	uint64_t bytes = MIN(posting->entry.bytes - ahead->start,
			     posting->domain->hosted->site.tuning.network_window);
	enum device_access access;

	if (posting->entry.kind != RAIL_ENTRY_PUT || !posting->window->region)
		return pass_entry(ahead);
	access = access_to(posting, peer, bytes);
	if (access == ACCESS_STAGED)
		return ahead->blocks < MOST_STAGED_BLOCKS &&
		       stage(posting, ahead->ticket, ahead->start, bytes);
	if (access == ACCESS_DIRECT)
		reach(ahead, ahead->ticket, ahead->start + bytes);
	return access == ACCESS_DIRECT;
}

/* Passes one piece, or what is left of an entry. False if it cannot. */
static bool step(struct posting *posting)
{
	struct domain *domain = posting->domain;
	const struct site *site = &domain->hosted->site;
	struct lookahead *ahead = &context_of(posting)->ahead;
	const struct rail_entry *shared = context_entry(domain, posting->context, ahead->ticket);
	struct rail_entry *entry = &posting->entry;
	struct fault ignored;
	uint32_t rank;

	if (!shared)
		return false;
	read_once(entry, shared, sizeof(*shared));
	if (entry_check(&domain->view.shape, entry, &ignored) < 0)
		return false;
	if (ahead->start >= entry->bytes)
		return pass_entry(ahead);
	rank = team_world_rank(site->topology, domain->rank,
			       (rail_peer){ entry->team, entry->peer });
	posting->window = entry->kind == RAIL_ENTRY_VALUE
				  ? NULL
				  : window_holding(domain, entry->local_window, entry->local_offset,
						   entry->bytes);
	if (rank == RAIL_ANYONE || (entry->kind != RAIL_ENTRY_VALUE && !posting->window))
		return false;
	return site_has_rank(site, rank)
		       ? step_within(posting, site->topology->local_of[rank])
		       : step_outward(posting,
				      &domain->hosted->peers[site->topology->site_of[rank]]);
}

bool lookahead_run(struct domain *domain, uint32_t index)
{
	struct posting posting = { .domain = domain, .context = index };
	struct context *context = &domain->contexts[index];
	uint32_t steps = 0;

	reach(&context->ahead, context->taken, context->progress);
	while (steps < STEPS_PER_TURN && context->ahead.count < MOST_ERRANDS && step(&posting))
		steps++;
	return steps;
}

static void keep_errand(struct archive archive, struct errand *errand)
{
	archive_number(archive, "ticket", &errand->ticket);
	archive_number(archive, "start", &errand->start);
	archive_number(archive, "bytes", &errand->bytes);
	bounce_keep(archive, &errand->bounce);
}

/* The GPUs have drained. A copy within the site must not be made again: a value may have been seen.
 */
void lookahead_keep(struct hosted *hosted, struct context *context, struct archive archive)
{
	if (!archive_is_loading(archive))
		list_for_each(errand, &context->ahead.errands, struct errand, in_line)
			if (errand->is_back)
				keep_errand(archive_append(archive, "errands"), errand);
	for (size_t i = 0; archive_is_loading(archive) && i < archive_count(archive, "errands");
	     i++) {
		struct errand *errand = ferry_open(hosted) < 0 ? NULL : errand_new(hosted, 0);

		if (errand)
			keep_errand(archive_item(archive, "errands", i), errand);
		if (!errand || !bounce_retake(hosted, errand->bounce, errand->bytes)) {
			archive_check(archive, -EPROTO, "take over a one-sided copy");
			return;
		}
		enlist(context, errand, errand->ticket, errand->start);
	}
	archive_number(archive, "ahead_ticket", &context->ahead.ticket);
	archive_number(archive, "ahead_start", &context->ahead.start);
}
