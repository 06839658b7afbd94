#include "libclient/device/progress.h"

#include "libclient/device/parts.h"
#include "libclient/device/watch.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): `call` is declared here. */
#define for_each_live_call(call, batch)                                          \
	for (struct stream_call *call = (batch)->calls; call; call = call->next) \
		if (call->comm)
/* NOLINTEND(bugprone-macro-parentheses) */

static void count_gate(struct batch *batch, bool is_shut)
{
	keeper_count_gate(is_shut - batch->is_counted);
	batch->is_counted = is_shut;
}

static void get_underway(struct stream_call *call, enum hold hold)
{
	call->is_underway = true;
	call->comm->stream_calls++;
	count_gate(call->batch, true);
	parts_hold(call, hold);
}

void progress_add_call(struct stream_call *call, struct rail_request *ticket)
{
	call->ticket = ticket;
	call->batch->live_calls++;
	call->comm->streams->calls++;
	if (!call->batch->line.is_captured) {
		get_underway(call, HOLD_UNREACHED);
		return;
	}
	call->comm->streams->has_idle_folds |= call->route == ROUTE_FOLD;
	if (call->route != ROUTE_HOST)
		stream_call_stop_using(call);
}

/* The communicator stays until tender_forget(), which needs the lock. */
static void end_run(struct stream_call *call, bool succeeded)
{
	struct rail_comm *comm = call->comm;

	comm->streams->running -= call->batch->is_running;
	if (call->ticket) {
		comm_lock(comm);
		call->ticket->stream_call = NULL;
		if (succeeded)
			request_ended(&comm->member, &call->ticket->operation);
		else
			request_fail(call->ticket);
		comm_unlock(comm);
		call->ticket = NULL;
	}
	call->is_underway = false;
	if (!--comm->stream_calls && atomic_load(&comm->client->waiters_asleep))
		client_page_wake(comm->client->page, SLEEPER_WAITER);
}

/* Every stream goes through from now on, with no help. */
static void open_wide(struct batch *batch)
{
	batch->gate->opened = GATE_WIDE_OPEN;
	batch->gate->is_admitted = 1;
	batch->gate->is_reset = 1;
	count_gate(batch, false);
}

static void end_for_good(struct stream_call *call, bool succeeded)
{
	stream_call_stop_using(call);
	after_drop(call->comm, &call->awaited);
	if (call->is_underway)
		end_run(call, succeeded);
	call->comm->streams->calls--;
	call->comm = NULL;
	if (!--call->batch->live_calls)
		open_wide(call->batch);
}

/* A call whose dependency has failed holds the others back only until it has ended for good. */
bool progress_admit(struct batch *batch)
{
	bool is_free = true;

	if (!batch->needs_admission || batch->gate->is_admitted)
		return false;
	for_each_live_call(call, batch)
	{
		is_free &= after_poll(call->comm, call->descriptor.signature.kind, &call->awaited);
	}
	if (is_free)
		batch->gate->is_admitted = 1;
	return is_free;
}

static void begin_run(struct batch *batch)
{
	batch->is_running = true;
	batch->reached = 0;
	/* The next replay waits there until this one has been wound up. */
	batch->gate->is_reset = 0;
	for_each_live_call(call, batch)
	{
		if (batch->line.is_captured)
			get_underway(call, HOLD_BEGUN);
		call->comm->streams->running++;
	}
}

void progress_follow(struct batch *batch)
{
	uint32_t reached = atomic_load_explicit(&batch->gate->reached, memory_order_acquire);

	if (batch->live_calls && !batch->is_running)
		begin_run(batch);
	batch->reached = reached;
	for_each_live_call(call, batch) call->comm->streams->may_release |=
		parts_reach(call, reached);
}

static bool open_stage(struct batch *batch)
{
	bool is_last = batch->reached == batch->stages;

	if (batch->gate->opened >= batch->reached)
		return false;
	for_each_live_call(call,
			   batch) if (!parts_allow(call, batch->reached, is_last)) return false;
	for_each_live_call(call, batch) parts_open(call, batch->reached, is_last);
	batch->gate->opened = batch->reached;
	return true;
}

static bool wind_up(struct batch *batch)
{
	for_each_live_call(call, batch) if (!parts_have_succeeded(call)) return false;
	for_each_live_call(call, batch)
	{
		if (batch->line.is_captured && !call->comm->streams->is_closing)
			end_run(call, true);
		else
			end_for_good(call, true);
	}
	batch->is_running = false;
	count_gate(batch, false);
	if (batch->live_calls) {
		batch->gate->opened = 0;
		batch->gate->is_reset = 1;
	}
	return true;
}

bool progress_settle(struct batch *batch)
{
	bool moved = false;

	if (batch->is_running)
		moved = batch->reached > batch->stages ? wind_up(batch) : open_stage(batch);
	for_each_live_call(call, batch)
	{
		const struct stream_comm *state = call->comm->streams;

		if (call->is_underway ? state->has_failed && parts_have_ended(call)
				      : state->has_failed || state->is_closing) {
			end_for_good(call, false);
			moved = true;
		}
	}
	batch->is_running &= batch->live_calls > 0;
	return moved;
}

bool progress_is_over(const struct batch *batch)
{
	if (!batch->is_queued || batch->is_running)
		return false;
	if (batch->line.is_captured)
		return batch->is_gone;
	return !batch->live_calls &&
	       (batch->reached > batch->stages || batch->is_gone || batch->line.device->is_ruined);
}

void progress_end_calls(struct batch *batch)
{
	for_each_live_call(call, batch) end_for_good(call, false);
}
