#include "libclient/device/watch.h"

#include "libclient/order.h"
#include "libclient/wait.h"

#define CHECK_NS (20 * NS_PER_MS)

/* With the communicator's lock. As a sleeper it hears of a part that another thread ends. */
static void set_presence(struct stream_comm *state, enum presence presence)
{
	struct rail_comm *comm = state->comm;

	if (state->presence == presence)
		return;
	if (state->presence == PRESENCE_AWAY) {
		wait_enter(comm);
	} else if (state->presence == PRESENCE_DOZING) {
		atomic_fetch_sub(&comm->client->waiters_asleep, 1);
		wait_rouse(comm);
	}
	if (presence == PRESENCE_AWAY) {
		wait_leave(comm);
	} else if (presence == PRESENCE_DOZING) {
		atomic_fetch_add(&comm->client->waiters_asleep, 1);
		wait_doze(comm);
	}
	state->presence = presence;
}

void stream_comm_set_presence(struct stream_comm *state, enum presence presence)
{
	comm_lock(state->comm);
	set_presence(state, presence);
	comm_unlock(state->comm);
}

static void check_gpus(const struct stream_comm *state)
{
	struct member *member = &state->comm->member;

	for_each_bit(ordinal, state->gpus) {
		const struct device *device = device_at((int)ordinal);

		if (device->is_ruined)
			site_fail_as(&member->site, RAIL_ERR_GPU, "the GPU of rank %u failed: %s",
				     member->rank, device->ruin.text);
	}
}

/* A member that has nothing posted watches nothing. */
static void check_others(struct stream_comm *state, uint64_t now_ns)
{
	struct rail_comm *comm = state->comm;

	state->next_check_ns = now_ns + CHECK_NS;
	wait_watch_daemon(comm, now_ns);
	if (atomic_load(&comm->member.site.header->departures))
		order_foresee(comm);
}

bool stream_comm_poll(struct stream_comm *state, bool dozes, uint64_t now_ns)
{
	struct rail_comm *comm = state->comm;
	struct site *site = &comm->member.site;
	bool moved = state->may_release;

	if (!state->has_failed)
		check_gpus(state);
	if (!state->running && state->presence == PRESENCE_AWAY &&
	    (!state->calls || (now_ns < state->next_check_ns && !site_failed(site))))
		return false;
	comm_lock(comm);
	set_presence(state, !state->running ? PRESENCE_AWAY
			    : dozes	    ? PRESENCE_DOZING
					    : PRESENCE_POLLING);
	if (state->may_release)
		order_release(comm);
	state->may_release = false;
	if (now_ns >= state->next_check_ns)
		check_others(state, now_ns);
	if (state->running) {
		moved |= member_progress(&comm->member, comm->client->claims);
		wait_watch(comm, now_ns);
	}
	if (site_failed(site)) {
		order_fail(comm);
		state->has_failed = true;
	}
	comm_unlock(comm);
	return moved;
}
