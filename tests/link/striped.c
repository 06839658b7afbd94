/* Swaps the rig's links for ones with several rails, and is their control plane. */
#include "tests/link/striped.h"

#include <stdlib.h>

#include "base/clock.h"
#include "proxy/link/state.h"
#include "tests/link/random.h"
#include "tests/link/spy.h"

static struct striped *the_striped;
static struct spy spy;

static void expect(bool kept, const char *violation)
{
	if (!kept && !the_striped->rig->violation)
		the_striped->rig->violation = violation;
}

static int side_of(const struct link_path *path)
{
	return path->link != the_striped->rig->sides[0].link;
}

static bool is_up(const struct link_path *path)
{
	return striped_stats(the_striped, side_of(path), path->rail).up;
}

/* A frame may close its own connection only by letting the peer's word of that fence through. */
static void spy_frame(void *owner, const void *data, size_t bytes)
{
	const struct link_path *path = owner;

	spy.real_upcalls->frame(owner, data, bytes);
	expect(is_up(path) || path->peer_fenced_epoch >= path->conn_epoch,
	       "a link rejected its peer's frame");
}

static void *spy_locate(void *owner, uint32_t tag, size_t bytes)
{
	void *memory = spy.real_upcalls->locate(owner, tag, bytes);

	expect(memory, "a link had no place for its peer's write");
	return memory;
}

static void spy_landed(void *owner, uint32_t tag)
{
	the_striped->landed_tags[side_of(owner)][tag % LINK_PLACES] = tag;
	spy.real_upcalls->landed(owner, tag);
	expect(is_up(owner), "a link rejected its peer's write");
}

static int spy_write(struct transport_conn *conn, const void *source, size_t bytes, void *local,
		     const struct transport_place *place, uint32_t tag)
{
	expect(the_striped->landed_tags[!side_of(conn->owner)][tag % LINK_PLACES] != tag,
	       "a chunk that had landed was sent again");
	return spy.real_ops->write(conn, source, bytes, local, place, tag);
}

static struct spy spy = {
	.frame = spy_frame, .locate = spy_locate, .landed = spy_landed, .write = spy_write
};

static void on_wanted(void *context, uint32_t rail, uint32_t epoch)
{
	((struct side *)context)->wanted_calls++;
	the_striped->state[rail].dial |= epoch == the_striped->state[rail].epoch;
}

struct striped *striped_new(uint64_t seed, uint32_t rails, uint64_t bits_per_s)
{
	struct striped *striped = the_striped = calloc(1, sizeof(*striped));

	if (!striped)
		abort();
	striped->rig = rig_new(MEDIUM_MEMORY, seed, bits_per_s);
	striped->rails = rails;
	for (int i = 0; i < 2; i++) {
		struct side *side = &striped->rig->sides[i];
		struct link_host host = side->link->host;

		host.wanted = on_wanted;
		link_free(side->link);
		if (link_new(&host, rails, bits_per_s, &side->link) < 0)
			abort();
	}
	return striped;
}

void striped_free(struct striped *striped)
{
	rig_free(striped->rig);
	free(striped);
}

struct flow *striped_transfer(struct striped *striped, int from, uint64_t bytes,
			      struct link_stake *stake)
{
	struct flow *flow = rig_transfer(&striped->rig->sides[from], bytes, stake);
	struct transport_memory *pins = striped->pins[flow - striped->rig->flows];

	if (random_below(&striped->rig->random, 4)) {
		memory_net_pin(&pins[0], flow->source.data, bytes);
		memory_net_pin(&pins[1], flow->receive.data, bytes);
		flow->source.memory = &pins[0];
		flow->receive.memory = &pins[1];
	}
	return flow;
}

struct link_stats striped_stats(const struct striped *striped, int side, uint32_t rail)
{
	struct link_stats stats;

	link_get_stats(striped->rig->sides[side].link, rail, &stats);
	return stats;
}

static void dial(struct rig *rig, uint32_t rail, struct striped_rail *state)
{
	state->dial = false;
	state->epoch++;
	for (int i = 0; i < 2; i++) {
		if (state->dialled[i])
			transport_discard(state->dialled[i]);
		state->attach_ns[i] = rig->now_ns + random_below(&rig->random, NS_PER_MS);
	}
	memory_net_connect_rail(rig->net, rail, &state->dialled[0], &state->dialled[1]);
}

static void step_rail(struct rig *rig, uint32_t rail, struct striped_rail *state)
{
	if (state->dial && !state->offline)
		dial(rig, rail, state);
	for (int i = 0; i < 2; i++) {
		if (!state->dialled[i] || state->attach_ns[i] > rig->now_ns)
			continue;
		spy_on(&spy, state->dialled[i]);
		link_attach(rig->sides[i].link, rail, state->dialled[i], state->epoch);
		state->dialled[i] = NULL;
	}
}

static uint64_t side_due_ns(const struct side *side)
{
	if (side->frozen)
		return NEVER;
	return side->active ? 0 : link_deadline(side->link);
}

static uint64_t next_due_ns(const struct striped *striped)
{
	uint64_t due_ns = memory_net_deadline(striped->rig->net);

	for (int i = 0; i < 2; i++) {
		due_ns = MIN(due_ns, side_due_ns(&striped->rig->sides[i]));
		for_each_bit(rail, striped->rails) {
			const struct striped_rail *state = &striped->state[rail];

			if (state->dial && !state->offline)
				return 0;
			if (state->dialled[i])
				due_ns = MIN(due_ns, state->attach_ns[i]);
		}
	}
	return due_ns;
}

void striped_step(struct striped *striped, uint64_t limit_ns)
{
	uint64_t due_ns = next_due_ns(striped);
	struct rig *rig = striped->rig;

	rig->now_ns = MAX(MIN(due_ns, limit_ns), rig->now_ns + 1);
	memory_net_advance(rig->net, rig->now_ns);
	for_each_bit(rail, striped->rails)
		step_rail(rig, (uint32_t)rail, &striped->state[rail]);
	for (struct side *side = rig->sides; side < rig->sides + 2; side++) {
		if (side_due_ns(side) > rig->now_ns)
			continue;
		side->active = false;
		link_progress(side->link, rig->now_ns);
	}
}

void striped_run_for(struct striped *striped, uint64_t duration_ns)
{
	for (uint64_t end_ns = striped->rig->now_ns + duration_ns; striped->rig->now_ns < end_ns;)
		striped_step(striped, end_ns);
}

static bool is_finished(const struct rig *rig)
{
	for (uint32_t i = rig->flow_count; i--;)
		if (rig->flows[i].source_result == PENDING ||
		    rig->flows[i].receive_result == PENDING)
			return false;
	return rig->sides[0].messages_taken == rig->sides[1].messages_due &&
	       rig->sides[1].messages_taken == rig->sides[0].messages_due;
}

void striped_finish(struct striped *striped)
{
	STRIPED_UNTIL(striped, is_finished(striped->rig));
	rig_check_buffers(striped->rig);
}
