#include "proxy/thread.h"

#include <sys/eventfd.h>

#include "base/clock.h"

#define FENCE_NS (2 * NS_PER_S)
#define FENCE_POLL_NS (100 * NS_PER_US)
/* For so long after a send, the answer is likelier than any work from a rank on the same core. */
#define ANSWER_NS (30 * NS_PER_US)
/* So is the rest of a record that has begun to arrive; but a stream of them must not hold it. */
#define LONGEST_HOLD_NS (60 * NS_PER_US)

static bool serve_mailbox(struct proxy *proxy)
{
	/* Pairs with the release in thread_call(). */
	struct call *call = atomic_load_explicit(&proxy->mailbox, memory_order_acquire);

	if (!call)
		return false;
	atomic_store_explicit(&proxy->mailbox, NULL, memory_order_relaxed);
	call->result = call->run(proxy, call);
	sem_post(&proxy->answered);
	return true;
}

int thread_call(struct proxy *proxy, struct call *call)
{
	atomic_store_explicit(&proxy->mailbox, call, memory_order_release);
	eventfd_write(proxy->wake_fd, 1);
	while (sem_wait(&proxy->answered) < 0)
		continue;
	return call->result;
}

static void rest(struct proxy *proxy, uint64_t now_ns)
{
	uint64_t deadline_ns = engine_rest(proxy->engine, now_ns);

	for (uint32_t i = 0; i < proxy->fabric_count && deadline_ns > now_ns; i++) {
		uint64_t due_ns = proxy->fabrics[i]->ops->rest(proxy->fabrics[i], now_ns);

		deadline_ns = MIN(deadline_ns, due_ns);
	}
	if (deadline_ns > now_ns && tcp_rest(proxy->tcp))
		poller_sleep(proxy->poller, now_ns, deadline_ns);
}

static bool poll_fabrics(struct proxy *proxy, uint64_t now_ns)
{
	bool moved = proxy->worker && worker_collect(proxy->worker);

	for (uint32_t i = 0; i < proxy->fabric_count; i++)
		moved |= proxy->fabrics[i]->ops->poll(proxy->fabrics[i], now_ns);
	return moved;
}

void thread_stop_fabrics(struct proxy *proxy)
{
	worker_free(proxy->worker);
	proxy->worker = NULL;
	while (proxy->fabric_count) {
		struct fabric *fabric = proxy->fabrics[--proxy->fabric_count];

		fabric->ops->stop(fabric);
	}
}

/* Whether to go on reading the sockets, and not to give the core to a rank that shares it. */
static bool network_comes_first(const struct proxy *proxy, uint64_t now_ns)
{
	enum tcp_latest latest = tcp_latest(proxy->tcp);

	if (proxy->needs_ranks || now_ns - proxy->moved_ns >= ANSWER_NS)
		return false;
	return latest == TCP_SENT
		       ? !proxy->has_news
		       : latest == TCP_RECEIVED_PART && now_ns - proxy->turn_ns < LONGEST_HOLD_NS;
}

/* After a round with work. What has arrived and drawn no answer was probably for a rank. */
static bool ranks_come_first(const struct proxy *proxy, bool heard)
{
	return proxy->spin.shares_core && !proxy->priority.is_raised &&
	       (proxy->needs_ranks || (heard && tcp_latest(proxy->tcp) == TCP_RECEIVED));
}

static void pass_time(struct proxy *proxy, uint64_t now_ns)
{
	if (proxy->priority.is_raised) {
		rest(proxy, now_ns);
		return;
	}
	if (network_comes_first(proxy, now_ns))
		return;
	proxy->has_news = proxy->needs_ranks = false;
	proxy->turn_ns = now_ns;
	if (spin_wait(&proxy->spin, now_ns))
		proxy->skips_sockets = proxy->spin.shares_core;
	else
		rest(proxy, now_ns);
}

/* On a shared core, a look at the sockets delays each hand-off from a rank. A round that skips them
 * is always followed by one that does not. */
static void make_round(struct proxy *proxy, uint64_t now_ns, bool moved)
{
	bool looks = !proxy->skips_sockets, heard = looks && tcp_poll(proxy->tcp, now_ns);

	moved |= poll_fabrics(proxy, now_ns) || heard;
	now_ns = clock_now_ns();
	moved |= engine_progress(proxy->engine, now_ns);
	proxy->has_news |= heard;
	proxy->needs_ranks |= engine_needs_ranks(proxy->engine);
	proxy->skips_sockets = false;
	if (moved) {
		proxy->moved_ns = now_ns;
		spin_reset(&proxy->spin);
	}
	if (looks && (!moved || ranks_come_first(proxy, heard)))
		pass_time(proxy, now_ns);
}

int thread_park(struct proxy *proxy, UNUSED const struct call *call)
{
	uint64_t now_ns = clock_now_ns(), deadline_ns = now_ns + FENCE_NS;

	proxy->is_parked = true;
	for (; !engine_fence(proxy->engine, now_ns); now_ns = clock_now_ns()) {
		bool moved;

		if (now_ns > deadline_ns)
			return -ETIMEDOUT;
		poller_poll(proxy->poller, now_ns);
		moved = tcp_poll(proxy->tcp, now_ns);
		if (!poll_fabrics(proxy, now_ns) && !moved)
			poller_sleep(proxy->poller, now_ns, now_ns + FENCE_POLL_NS);
	}
	return 0;
}

/* A handover's commands come close together. */
static void stay_parked(struct proxy *proxy, uint64_t now_ns, bool moved)
{
	if (moved)
		spin_reset(&proxy->spin);
	else if (proxy->priority.is_raised || !spin_wait(&proxy->spin, now_ns))
		poller_sleep(proxy->poller, now_ns, NEVER);
}

void *thread_main(void *argument)
{
	struct proxy *proxy = argument;

	while (!proxy->stopping) {
		uint64_t now_ns = clock_now_ns();
		bool moved;

		priority_charge(&proxy->priority, now_ns);
		/* The mailbox is read after the poller, which may have taken its wake-up. */
		poller_poll(proxy->poller, now_ns);
		moved = serve_mailbox(proxy);
		if (proxy->is_parked)
			stay_parked(proxy, now_ns, moved);
		else
			make_round(proxy, now_ns, moved);
	}
	thread_stop_fabrics(proxy);
	/* Here, because what a thread has given io_uring ends with the thread. */
	tcp_free(proxy->tcp);
	proxy->tcp = NULL;
	return NULL;
}
