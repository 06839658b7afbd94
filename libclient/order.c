#include "libclient/order.h"

#include "libclient/wait.h"

bool order_binds(const struct descriptor *earlier, const struct descriptor *later)
{
	if (earlier->signature.kind < OP_SEND)
		return later->signature.kind < OP_SEND;
	return earlier->signature.kind == later->signature.kind && earlier->tag == later->tag &&
	       (earlier->peer == later->peer || earlier->peer == ANY_SOURCE ||
		later->peer == ANY_SOURCE);
}

static bool is_bound(const struct rail_request *request)
{
	list_for_each(earlier, &request->comm->held, struct rail_request, in_held) {
		if (earlier == request)
			break;
		if (order_binds(&earlier->operation.descriptor, &request->operation.descriptor))
			return true;
	}
	return false;
}

bool order_hold_if_bound(struct rail_request *request)
{
	if (site_failed(&request->comm->member.site) || !is_bound(request))
		return false;
	attention_end(&request->operation.attention);
	order_hold(request, HOLD_READY);
	return true;
}

static struct list *first_unreached(struct rail_comm *comm)
{
	list_for_each(request, &comm->held, struct rail_request, in_held)
		if (request->hold == HOLD_UNREACHED)
			return &request->in_held;
	return &comm->held;
}

void order_hold(struct rail_request *request, enum hold hold)
{
	request->hold = hold;
	list_append(hold == HOLD_BEGUN ? first_unreached(request->comm) : &request->comm->held,
		    &request->in_held);
}

void order_post(struct rail_request *request)
{
	struct member *member = &request->comm->member;
	struct fault fault;

	/* It may have been prepared long ago. */
	if (request->operation.began_ns)
		request->operation.began_ns = clock_now_ns();
	if (request_post(request, &fault) >= 0)
		return;
	site_fail(&member->site, &fault);
	request_fail(request);
}

void order_release(struct rail_comm *comm)
{
	list_for_each_safe(request, &comm->held, struct rail_request, in_held) {
		struct attention *attention = &request->operation.attention;
		enum waiter waiter;

		if (request->hold != HOLD_READY || is_bound(request))
			continue;
		list_remove(&request->in_held);
		/* Posting forgets who is blocked in it. */
		waiter = attention->waiter;
		order_post(request);
		attention_begin(attention, waiter);
		timing_note_pending(&comm->member, &request->operation);
	}
	wait_hand_over(comm);
}

void order_foresee(struct rail_comm *comm)
{
	list_for_each(request, &comm->held, struct rail_request, in_held)
		member_foresee(&comm->member, &request->operation);
}

void order_fail(struct rail_comm *comm)
{
	list_for_each_safe(request, &comm->held, struct rail_request, in_held) {
		list_remove(&request->in_held);
		request_fail(request);
	}
}
