#include "libclient/immediate.h"

#include "base/spin.h"
#include "libclient/recorder.h"
#include "libclient/wait.h"

/* A few microseconds, for which other threads cannot use the communicator. */
#define POLLS 128

/* A rank on this core gets one turn, which is all that it needs if it is in the same loop. */
static bool await_others(struct member *member)
{
	bool has_yielded = false;

	for (int polls = POLLS; polls; polls--) {
		uint64_t absent = member_absent(member);

		if (!absent)
			return true;
		if (member_awaited(member, absent) != AWAITED_HERE) {
			cpu_relax();
			continue;
		}
		member_announce_shown(member);
		if (has_yielded || !wait_yield())
			return false;
		has_yielded = true;
	}
	return false;
}

static enum immediacy exchange(struct rail_comm *comm, const struct call *call, uint64_t began_ns)
{
	struct member *member = &comm->member;
	const struct plan *plan;

	if (call->blocks || !collective_is_small(comm, call->input_bytes, call->output_bytes) ||
	    !comm->spare_requests ||
	    !member_show(member, &call->descriptor, call->input, call->input_bytes, began_ns))
		return IMMEDIATE_NOT_BEGUN;
	/* This much is done while the stamps travel. */
	plan = collective_find_self_served(&member->head, &call->descriptor.signature);
	wait_note_core(comm);
	if (!await_others(member))
		return IMMEDIATE_SHOWN;
	return plan && member_end_shown(member, plan, call->input, call->output) ? IMMEDIATE_DONE
										 : IMMEDIATE_SHOWN;
}

static bool receive(struct rail_comm *comm, const struct call *call)
{
	struct member *member = &comm->member;
	struct receipt receipt = { 0 };
	int polls;

	if (call->output_bytes > MESSAGE_EAGER_BYTES || !member_is_idle(member))
		return false;
	wait_note_core(comm);
	polls = wait_needs_core(comm, member_awaited_for(member, call->descriptor.peer)) ? 0
											 : POLLS;
	while (!member_receive_now(member, &call->descriptor, call->output, &receipt)) {
		if (receipt.needs_posting || !polls--)
			return false;
		cpu_relax();
	}
	if (call->report)
		*call->report = (rail_received){ (int)receipt.source, receipt.count };
	return true;
}

static bool pass_message(struct rail_comm *comm, const struct call *call, uint64_t began_ns)
{
	if (call->descriptor.signature.kind == OP_RECV)
		return receive(comm, call);
	if (!member_send_now(&comm->member, &call->descriptor, call->input, began_ns))
		return false;
	wait_note_core(comm);
	return true;
}

enum immediacy immediate_try(struct rail_comm *comm, const struct call *call, struct sample sample)
{
	enum operation_kind kind = call->descriptor.signature.kind;
	enum immediacy outcome;

	if (call->chain || call->flags & RAIL_AWAITED || !list_empty(&comm->held) ||
	    recorder_is_on(comm) || site_failed(&comm->member.site))
		return IMMEDIATE_NOT_BEGUN;
	if (kind < OP_SEND)
		outcome = exchange(comm, call, sample.began_ns);
	else
		outcome = pass_message(comm, call, sample.began_ns) ? IMMEDIATE_DONE
								    : IMMEDIATE_NOT_BEGUN;
	if (outcome == IMMEDIATE_DONE)
		timing_count(&comm->member, sample, kind, comm->member.posted, call->input_bytes);
	return outcome;
}
