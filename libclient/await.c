/* The entry points that wait for requests, test them and collect them. */
#include "libclient/device/tender.h"
#include "libclient/request.h"
#include "libclient/wait.h"

static int check(const struct rail_request *request)
{
	if (!request)
		return error_null("request");
	if (request->is_spare)
		return error_set(RAIL_ERR_ARGUMENT,
				 "the request has been collected already; wait for each only once");
	return request->comm ? comm_check(request->comm) : 0;
}

static void attend(struct attendance *attendance, struct rail_request *request, enum waiter waiter)
{
	request_begin_attention(request, waiter);
	for (; request; request = request->next)
		if (!atomic_load(&request->done))
			attendance_add(attendance, request->comm);
}

static int wait_until(struct rail_request *request, uint64_t deadline_ns)
{
	struct attendance attendance = { 0 };
	int r = check(request);
	bool done;

	if (r < 0)
		return r;
	attend(&attendance, request, deadline_ns ? WAITER_FOR_ALL : WAITER_NONE);
	done = attendance_wait(&attendance, request_is_done, request, deadline_ns);
	attendance_end(&attendance);
	request_end_attention(request);
	if (!done)
		return 0;
	r = request_collect(request);
	return r < 0 ? r : 1;
}

int rail_wait(rail_request *request)
{
	int r = wait_until(request, NEVER);

	return MIN(r, 0);
}

int rail_test(rail_request *request)
{
	return wait_until(request, 0);
}

int rail_wait_for(rail_request *request, uint64_t timeout_ns)
{
	return wait_until(request, clock_after(clock_now_ns(), timeout_ns));
}

int rail_request_set_timeout(rail_request *request, uint64_t timeout_ns)
{
	int r = check(request);

	for (; r >= 0 && request && request->comm; request = request->next) {
		if (request->is_ticket)
			tender_set_timeout(request, timeout_ns);
		comm_lock(request->comm);
		request->operation.timeout_ns = timeout_ns;
		request->operation.timed_since_ns = 0;
		comm_unlock(request->comm);
	}
	return r;
}

struct candidates {
	rail_request **requests;
	size_t count, found;
};

static bool any_is_done(void *context)
{
	struct candidates *all = context;

	for (all->found = 0; all->found < all->count; all->found++)
		if (all->requests[all->found] && request_is_done(all->requests[all->found]))
			return true;
	return false;
}

int rail_wait_any(rail_request **requests, size_t count, size_t *index)
{
	struct candidates all = { requests, count, 0 };
	struct attendance attendance = { 0 };
	struct rail_request *ended;
	size_t pending = 0;

	if (!requests || !index)
		return error_null(index ? "requests" : "index");
	for (size_t i = 0; i < count; i++) {
		int r = requests[i] ? check(requests[i]) : 0;

		if (r < 0)
			return r;
		pending += requests[i] != NULL;
	}
	if (!pending)
		return error_set(RAIL_ERR_ARGUMENT,
				 "there is no request to wait for: all are NULL");
	if (!any_is_done(&all)) {
		for (size_t i = 0; i < count; i++)
			attend(&attendance, requests[i],
			       pending > 1 ? WAITER_FOR_ANY : WAITER_FOR_ALL);
		attendance_wait(&attendance, any_is_done, &all, NEVER);
		attendance_end(&attendance);
		for (size_t i = 0; i < count; i++)
			request_end_attention(requests[i]);
	}
	ended = requests[all.found];
	requests[all.found] = NULL;
	*index = all.found;
	return request_collect(ended);
}
