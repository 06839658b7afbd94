#include "daemon/trace/tap.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "daemon/daemon.h"
#include "daemon/io/system.h"
#include "daemon/trace/subject.h"
#include "ipc/segment.h"

#define FRAME_RECORDS 4096
/* Of communicators that close while the reader lags: past the first, their records are dropped;
 * past the second there is no room even to count them. */
#define BACKLOG_RECORDS_BYTES (16 * MIB)
#define BACKLOG_MOST_BYTES (32 * MIB)
#define CLOCK_TRIES 3

/* A member's ring, and the daemon's own idea of it. */
struct source {
	struct list node;
	const struct member_record *member;
	struct trace_ring *ring;
	uint64_t number, tail;
	uint64_t end; /* of what is to be taken, once the tap has stopped */
	struct trace_losses told;
};

struct tap {
	struct daemon *daemon;
	struct list node;
	struct owner job;
	uint64_t asker;
	bool is_stopped, has_given_up;

	struct list sources; /* the one that has waited longest comes first */
	uint64_t next_number;
	struct frames backlog; /* goes out before anything that is still in a ring */

	struct map neighbours;
	struct frames untold_neighbours;
};

static void switch_member(const struct member_record *member, bool on)
{
	struct segment_header *header = member->site->segment;
	uint64_t bit = BIT(member - member->site->members);

	if (on)
		atomic_fetch_or(&header->traced, bit);
	else
		atomic_fetch_and(&header->traced, ~bit);
}

static struct trace_losses read_losses(const struct trace_ring *ring)
{
	return (struct trace_losses){ atomic_load(&ring->dropped_operations),
				      atomic_load(&ring->dropped_waits) };
}

/* Every node of a communicator knows the others, so n taps need not each name all n. */
static void note_neighbours(struct tap *tap, const struct site_record *site)
{
	uint64_t own = tap->daemon->peers.card.node;

	for (uint32_t i = 0; tap->asker != own && i < site->site_count; i++)
		if (site->nodes[i] == tap->asker)
			return;
	for (const uint64_t *node = site->nodes; node < site->nodes + site->site_count; node++)
		if (*node != own && !map_get(&tap->neighbours, *node) &&
		    map_put(&tap->neighbours, *node, tap) == 0)
			frames_append(&tap->untold_neighbours, node, sizeof(*node));
}

uint64_t tap_take_neighbour(struct tap *tap)
{
	struct frames *untold = &tap->untold_neighbours;
	uint64_t node = 0;

	if (untold->bytes) {
		untold->bytes -= sizeof(node);
		memcpy(&node, untold->data + untold->bytes, sizeof(node));
	}
	return node;
}

static void give_up(struct tap *tap)
{
	tap->has_given_up = true;
	tap_stop(tap);
}

static void add_source(struct tap *tap, const struct member_record *member)
{
	const struct site_record *site = member->site;
	struct trace_member description = { .communicator = site->key & ~SITE_INDEX_MASK,
					    .client = member->client->id,
					    .pid = member->client->pid,
					    .site = (uint32_t)(site->key & SITE_INDEX_MASK),
					    .rank = member->rank,
					    .size = site->size };
	struct owner owner = owner_of_client(member->client);
	struct source *source;

	if (tap->is_stopped || !owners_are_same(&owner, &tap->job))
		return;
	text_copy(description.name, sizeof(description.name), site->name);
	source = tap->backlog.bytes < BACKLOG_MOST_BYTES ? calloc(1, sizeof(*source)) : NULL;
	if (!source) {
		give_up(tap);
		return;
	}
	frames_put(&tap->backlog, tap->daemon->peers.card.node, TRACE_FRAME_MEMBER, &description,
		   sizeof(description));
	source->member = member;
	source->number = tap->next_number++;
	source->ring = trace_ring_of(site->segment, site->segment_bytes, site->member_count,
				     (uint32_t)(member - site->members));
	source->tail = atomic_load(&source->ring->head);
	source->told = read_losses(source->ring);
	atomic_store(&source->ring->tail, source->tail);
	list_append(&tap->sources, &source->node);
	note_neighbours(tap, site);
	switch_member(member, true);
}

static void remove_source(struct source *source)
{
	switch_member(source->member, false);
	madvise(source->ring->records, sizeof(source->ring->records), MADV_REMOVE);
	list_remove(&source->node);
	free(source);
}

/* A head that is out of reach is nonsense, and what lies before it is passed over. */
static uint64_t count_ready(const struct tap *tap, struct source *source)
{
	/* Pairs with the member's release of `head`: the records before it are whole. */
	uint64_t head = tap->is_stopped
				? source->end
				: atomic_load_explicit(&source->ring->head, memory_order_acquire);

	if (head - source->tail > TRACE_RING_RECORDS)
		source->tail = head;
	return head - source->tail;
}

/* One frame, of so many records, which do not wrap around. */
static void put_records(struct tap *tap, struct source *source, struct frames *frames,
			uint64_t count, struct trace_losses more)
{
	struct trace_losses now = read_losses(source->ring), *losses;
	size_t bytes = count * sizeof(struct trace_record);

	more.operations += now.operations - source->told.operations;
	more.waits += now.waits - source->told.waits;
	if (!count && !more.operations && !more.waits)
		return;
	losses = frames_add(frames, (struct trace_frame){ tap->daemon->peers.card.node,
							  source->number, TRACE_FRAME_RECORDS,
							  (uint32_t)(sizeof(*losses) + bytes) });
	if (!losses)
		return;
	*losses = more;
	memcpy(losses + 1, &source->ring->records[source->tail % TRACE_RING_RECORDS], bytes);
	source->told = now;
	source->tail += count;
	atomic_store_explicit(&source->ring->tail, source->tail, memory_order_release);
}

/* Until `frames` has `limit` bytes. Returns how many records are left. */
static uint64_t drain(struct tap *tap, struct source *source, struct frames *frames, size_t limit)
{
	uint64_t ready = count_ready(tap, source);

	do {
		uint64_t count = MIN(ready, TRACE_RING_RECORDS - source->tail % TRACE_RING_RECORDS);

		count = frames->bytes < limit ? MIN(count, FRAME_RECORDS) : 0;
		put_records(tap, source, frames, count, (struct trace_losses){ 0 });
		ready -= count;
	} while (ready && frames->bytes < limit);
	return ready;
}

static void drain_for_good(struct tap *tap, struct source *source)
{
	uint64_t left = drain(tap, source, &tap->backlog, BACKLOG_RECORDS_BYTES);
	struct trace_losses losses = { 0 };

	for (uint64_t at = source->tail; left--; at++) {
		uint8_t kind = source->ring->records[at % TRACE_RING_RECORDS].kind;

		losses.waits += kind == TRACE_WAIT;
		losses.operations += trace_kind_is_operation(kind);
	}
	put_records(tap, source, &tap->backlog, 0, losses);
	remove_source(source);
}

static bool job_is_here(const struct tap *tap)
{
	list_for_each(client, &tap->daemon->clients.attached, struct client, node) {
		struct owner owner = owner_of_client(client);

		if (owners_are_same(&owner, &tap->job))
			return true;
	}
	return false;
}

/* False if some are left. The next call begins with the ring that this one did not reach. */
static bool drain_all(struct tap *tap, struct frames *frames, size_t limit)
{
	list_for_each(source, &tap->sources, struct source, node) {
		if (!drain(tap, source, frames, limit))
			continue;
		list_remove(&tap->sources);
		list_append(source->node.next, &tap->sources);
		return false;
	}
	return true;
}

enum tap_state tap_take(struct tap *tap, struct frames *frames, size_t most)
{
	size_t limit = frames->bytes + most,
	       backlog = most ? frames_prefix(&tap->backlog, most) : 0;
	struct fault fault = { 0 };

	frames_append(frames, tap->backlog.data, backlog);
	frames_consume(&tap->backlog, backlog);
	if (tap->backlog.has_failed)
		give_up(tap);
	if (!most || tap->backlog.bytes ||
	    (!tap->backlog.has_failed && !drain_all(tap, frames, limit)))
		return TAP_RECORDING;
	if (tap->has_given_up) {
		fault_set(
			&fault, -ENOBUFS,
			"it stopped early: its daemon had no room for what was waiting to be read");
		frames_put(frames, tap->daemon->peers.card.node, TRACE_FRAME_TROUBLE, &fault,
			   sizeof(fault));
	}
	if (tap->is_stopped)
		return TAP_FINISHED;
	return list_empty(&tap->sources) && !job_is_here(tap) ? TAP_IDLE : TAP_RECORDING;
}

int tap_open(struct daemon *daemon, const struct owner *job, uint64_t asker, struct tap **out,
	     struct fault *fault)
{
	struct tap *tap;

	list_for_each(other, &daemon->traces.taps, struct tap, node)
		if (owners_are_same(&other->job, job))
			return fault_set(fault, -EBUSY,
					 "job '%s' is being traced already; end that trace first",
					 job->job);
	tap = calloc(1, sizeof(*tap));
	if (!tap)
		return system_fault(fault, -ENOMEM, "trace");
	tap->daemon = daemon;
	tap->job = *job;
	tap->asker = asker;
	list_init(&tap->sources);
	list_append(&daemon->traces.taps, &tap->node);
	list_for_each(site, &daemon->sites.all, struct site_record, node)
		for (uint32_t local = 0; local < site->member_count; local++)
			if (site->members[local].state == MEMBER_ADMITTED)
				add_source(tap, &site->members[local]);
	*out = tap;
	return 0;
}

void tap_stop(struct tap *tap)
{
	if (tap->is_stopped)
		return;
	tap->is_stopped = true;
	list_for_each(source, &tap->sources, struct source, node) {
		switch_member(source->member, false);
		source->end = atomic_load(&source->ring->head);
	}
}

void tap_close(struct tap *tap)
{
	if (!tap)
		return;
	list_for_each_safe(source, &tap->sources, struct source, node)
		remove_source(source);
	list_remove(&tap->node);
	frames_clear(&tap->backlog);
	frames_clear(&tap->untold_neighbours);
	map_clear(&tap->neighbours);
	free(tap);
}

/* The thread may lose its core between two readings, so the closest pair counts. */
struct tap_clock tap_read_clock(void)
{
	uint64_t least = UINT64_MAX;
	struct tap_clock best = { 0 };

	for (int i = 0; i < CLOCK_TRIES; i++) {
		uint64_t before = trace_ticks(), now_ns = clock_now_ns();
		uint64_t took = trace_ticks() - before;

		if (took < least) {
			least = took;
			best = (struct tap_clock){ before + took / 2, now_ns };
		}
	}
	return best;
}

void trace_member_admitted(struct member_record *member)
{
	list_for_each(tap, &member->site->daemon->traces.taps, struct tap, node)
		add_source(tap, member);
}

void trace_site_released(const struct site_record *site)
{
	list_for_each(tap, &site->daemon->traces.taps, struct tap, node)
		list_for_each_safe(source, &tap->sources, struct source, node)
			if (source->member->site == site)
				drain_for_good(tap, source);
}
