/* How a host thread waits for a word of a domain: it spins, sleeps, and watches for failure. */
#include <unistd.h>

#include "base/spin.h"
#include "libclient/rma/port.h"
#include "libclient/wait.h"

#define WATCH_NS (50 * NS_PER_MS)
#define VERDICT_NS (1500 * NS_PER_MS)
/* After so many wake-ups that were too soon, a waiter dozes before it asks for the next. The proxy
 * then makes few system calls for a long stream, and the wait ends at most a sixteenth late. */
#define EAGER_WAKE_UPS 4
#define WAIT_PER_DOZE 16
#define LONGEST_DOZE_NS NS_PER_MS

static _Thread_local struct spin spin;
static _Thread_local struct {
	int (*call)(void *context);
	void *context;
} hook;

struct vigil {
	struct rail_rma *rma;
	const void *word;
	uint64_t base;
	struct rail_wait wait;
	uint64_t began_ns, changed_ns, watched_ns;
	uint64_t
		least_timeout_ns; /* a copy of the view may be more patient than the communicator */
	uint32_t wake_ups;
	bool shows_stall;
};

void rail_rma_on_wait(int (*call)(void *context), void *context)
{
	hook.call = call;
	hook.context = context;
}

static void call_hook(struct rail_comm *comm)
{
	if (hook.call && hook.call(hook.context))
		rail_comm_abort(comm);
}

rail_request **rma_request(rail_request **request)
{
	return hook.call ? request : NULL;
}

int rma_finish(struct rail_comm *comm, int posted, rail_request *const *request)
{
	int r = posted;

	while (r == 0 && *request && (r = rail_wait_for(*request, WATCH_NS)) == 0)
		call_hook(comm);
	return MIN(r, 0);
}

int rma_refuse(const rail_dev *view, struct rail_wait wait)
{
	error_set(RAIL_ERR_ARGUMENT, "%s", "");
	wait_append_refusal(error_slot(), &view->shape, &wait);
	return RAIL_ERR_ARGUMENT;
}

static void fail_unanswered(struct rail_rma *rma)
{
	struct rail_wait wait = rail_head_of(&rma->view)->complaint;
	struct fault fault;

	fault_set(&fault, FAULT_DAEMON_LOST, "communicator %s: rank %u gave up waiting for ",
		  rma->comm->member.site.name, rma->comm->member.rank);
	wait_append_goal(&fault, &wait);
	fault_append(&fault, ", and this node's daemon does not answer; raild may be stopped");
	site_fail(&rma->comm->member.site, &fault);
}

static uint64_t watch_comm(struct rail_comm *comm, uint64_t now_ns)
{
	uint64_t timeout_ns;

	comm_lock(comm);
	domains_show_failure(comm, now_ns);
	timeout_ns = comm->member.timeout_ns;
	comm_unlock(comm);
	return timeout_ns;
}

int rma_failure(struct rail_rma *rma)
{
	struct site *site = &rma->comm->member.site;
	uint64_t deadline_ns = clock_now_ns() + VERDICT_NS;

	while (!site_failed(site)) {
		uint64_t now_ns = clock_now_ns();

		if (rma->closed)
			return rma_refuse_closed();
		if (now_ns >= deadline_ns)
			fail_unanswered(rma);
		site_ring_daemon(site);
		usleep(200);
		watch_comm(rma->comm, now_ns);
	}
	return site_failure(site, error_slot());
}

static bool has_changed(const struct vigil *vigil)
{
	return rail_wait_read(&vigil->wait, vigil->word, vigil->base) != vigil->wait.seen;
}

static void watch(struct vigil *vigil, uint64_t now_ns)
{
	struct rail_rma *rma = vigil->rma;
	uint64_t timeout_ns = watch_comm(rma->comm, now_ns);

	/* A stop of this process, or a handover, is nobody's stall. */
	if (now_ns >= vigil->watched_ns + RAIL_SUSPENDED_NS ||
	    rma->comm->client->rpc.lifeline.paused_ns >= vigil->watched_ns)
		vigil->changed_ns = now_ns;
	vigil->watched_ns = now_ns;
	vigil->wait.waited_ns = now_ns - vigil->changed_ns;
	call_hook(rma->comm);
	if (vigil->wait.waited_ns >= MAX(timeout_ns, vigil->least_timeout_ns) ||
	    (rail_wait_is_forsaken(&rma->view, &vigil->wait) && !has_changed(vigil)))
		rail_dev_complain(&rma->view, vigil->wait);
	if (vigil->wait.waited_ns >= RAIL_STALL_NS)
		rail_wait_publish(&rail_head_of(&rma->view)->stall, vigil->wait);
	else if (vigil->shows_stall)
		rail_store32(&rail_head_of(&rma->view)->stall.kind, 0);
	vigil->shows_stall = vigil->wait.waited_ns >= RAIL_STALL_NS;
}

/* Pairs with the proxy's domains_wake(). */
static void sleep_once(struct vigil *vigil, uint64_t now_ns)
{
	struct client_page *page = vigil->rma->comm->client->page;
	uint32_t bell = atomic_load(&page->bell);

	if (vigil->wake_ups++ >= EAGER_WAKE_UPS)
		usleep((useconds_t)(MIN((now_ns - vigil->began_ns) / WAIT_PER_DOZE,
					LONGEST_DOZE_NS) /
				    NS_PER_US));
	if (has_changed(vigil))
		return;
	__atomic_store_n(&rail_head_of(&vigil->rma->view)->sleeping, 1, __ATOMIC_SEQ_CST);
	atomic_thread_fence(memory_order_seq_cst);
	if (has_changed(vigil) || rail_dev_error(&vigil->rma->view))
		return;
	client_page_sleep(page, SLEEPER_WAITER, bell, vigil->watched_ns + WATCH_NS);
	if (atomic_load(&page->bell) == bell)
		vigil->wake_ups = 0;
}

static int keep_vigil(struct vigil *vigil)
{
	const struct site *site = &vigil->rma->comm->member.site;

	for (;;) {
		/* The error is read first, so that what came before it still counts. */
		bool has_failed = rail_dev_error(&vigil->rma->view) || site_failed(site);
		uint64_t seen = rail_wait_read(&vigil->wait, vigil->word, vigil->base), now_ns;

		if (rail_reached(seen, vigil->wait.least, vigil->wait.bits))
			return 0;
		if (has_failed)
			return rma_failure(vigil->rma);
		now_ns = clock_now_ns();
		if (seen != vigil->wait.seen)
			vigil->changed_ns = now_ns;
		vigil->wait.seen = seen;
		if (now_ns >= vigil->watched_ns + WATCH_NS)
			watch(vigil, now_ns);
		else if (vigil->wake_ups || !spin_wait(&spin, now_ns))
			sleep_once(vigil, now_ns);
	}
}

int rma_await(const rail_dev *view, const void *word, uint64_t base, struct rail_wait wait)
{
	struct rail_rma *rma = view->owner;
	uint64_t now_ns = clock_now_ns();
	struct vigil vigil = { rma, word, base, wait, now_ns, now_ns, now_ns, view->timeout_ns,
			       0,   false };
	int r;

	/* Pairs with the closing of the domain, after which the segment may go. */
	rma->waiters++;
	spin_reset(&spin);
	r = rma->closed ? rma_refuse_closed() : keep_vigil(&vigil);
	if (vigil.shows_stall)
		rail_store32(&rail_head_of(view)->stall.kind, 0);
	rma->waiters--;
	return r;
}
