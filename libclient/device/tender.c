#include "libclient/device/tender.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/spin.h"
#include "libclient/device/progress.h"
#include "libclient/device/watch.h"
#include "libclient/order.h"

/* A GPU cannot wake a thread. A nap is a small share of the time for which nothing has moved. */
#define NAP_SHARE 64
#define SHORTEST_NAP_NS (20 * NS_PER_US)
#define LONGEST_NAP_NS (5 * NS_PER_MS)
#define TIMER_SLACK_NS 2000
#define CATCH_UP_PASSES 4
#define LAST_READER_NS NS_PER_S
/* Its own bit of a bell, beside enum sleeper's. */
#define SLEEPER_TENDER 4

static struct {
	_Atomic bool is_running;
	_Atomic uint32_t callers; /* that want the lock: the thread stands back for them */
	pthread_t thread;
	pthread_mutex_t lock;
	struct list comms;
	struct list waiting, running; /* batches */
	bool dozes, has_news;
	struct client_page *bell; /* that it sleeps on */
	struct client_page own_bell;
} tender = { .lock = PTHREAD_MUTEX_INITIALIZER };

static bool is_running(void)
{
	return tender.is_running && keeper_is_running();
}

void tender_lock(void)
{
	tender.callers++;
	pthread_mutex_lock(&tender.lock);
	tender.callers--;
}

static void unlock(void)
{
	pthread_mutex_unlock(&tender.lock);
}

void tender_unlock(void)
{
	tender.has_news = true;
	if (tender.bell)
		client_page_wake(tender.bell, SLEEPER_TENDER);
	tender.bell = NULL;
	unlock();
}

static void file(struct batch *batch)
{
	list_remove(&batch->node);
	if (progress_is_over(batch)) {
		progress_end_calls(batch);
		batch_free(batch);
	} else {
		list_append(batch->is_running ? &tender.running : &tender.waiting, &batch->node);
	}
}

static bool follow_gates(void)
{
	bool moved = false;

	list_for_each(batch, &tender.running, struct batch, node) {
		if (progress_is_due(batch)) {
			progress_follow(batch);
			moved = true;
		}
	}
	list_for_each_safe(batch, &tender.waiting, struct batch, node) {
		moved |= progress_admit(batch);
		if (progress_is_due(batch)) {
			moved |= batch->live_calls > 0;
			progress_follow(batch);
		}
		if (batch->is_running || progress_is_over(batch))
			file(batch);
	}
	return moved;
}

static bool pass(uint64_t now_ns)
{
	bool moved = follow_gates(), has_trouble = false;

	list_for_each(state, &tender.comms, struct stream_comm, node) {
		moved |= stream_comm_poll(state, tender.dozes, now_ns);
		has_trouble |= state->calls && (state->has_failed || state->is_closing);
	}
	list_for_each_safe(batch, &tender.running, struct batch, node) {
		moved |= progress_settle(batch);
		if (!batch->is_running)
			file(batch);
	}
	if (has_trouble)
		list_for_each(batch, &tender.waiting, struct batch, node)
			moved |= progress_settle(batch);
	return moved;
}

/* Only one bell can wake it. Other clients' progress waits for the end of a nap, as gates do. */
static struct rail_client *client_to_sleep_for(void)
{
	list_for_each(state, &tender.comms, struct stream_comm, node)
		if (state->running)
			return state->comm->client;
	return NULL;
}

/* With the lock, which it drops meanwhile. True if there was work after all, or somebody rang. */
static bool doze(uint64_t now_ns, uint64_t idle_ns)
{
	struct rail_client *client = client_to_sleep_for();
	struct client_page *bell = client ? client->page : &tender.own_bell;
	uint64_t deadline_ns = now_ns + CLAMP(idle_ns / NAP_SHARE, SHORTEST_NAP_NS, LONGEST_NAP_NS);
	uint32_t seen = atomic_load(&bell->bell);
	bool moved;

	if (client)
		atomic_fetch_add(&client->references, 1);
	tender.dozes = true;
	moved = pass(now_ns);
	if (!moved) {
		if (list_empty(&tender.waiting) && list_empty(&tender.running))
			deadline_ns = NEVER;
		tender.bell = bell;
		unlock();
		client_page_sleep(bell, SLEEPER_WAITER | SLEEPER_TENDER, seen, deadline_ns);
		pthread_mutex_lock(&tender.lock);
		tender.bell = NULL;
		moved = atomic_load(&bell->bell) != seen;
	}
	tender.dozes = !moved;
	if (client)
		client_unref(client);
	return moved;
}

static void *run(UNUSED void *context)
{
	struct spin spin = { 0 };
	uint64_t moved_ns = 0;
	bool is_tired = false;

	pthread_setname_np(pthread_self(), "rail-streams");
	prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
	for (;;) {
		uint64_t now_ns;
		bool moved;

		while (tender.callers)
			sched_yield();
		pthread_mutex_lock(&tender.lock);
		now_ns = clock_now_ns();
		moved = tender.has_news;
		tender.has_news = false;
		if (is_tired && !moved) {
			moved = doze(now_ns, now_ns - moved_ns);
		} else {
			tender.dozes = false;
			moved |= pass(now_ns);
		}
		unlock();
		if (moved) {
			moved_ns = clock_now_ns();
			spin_reset(&spin);
		}
		is_tired = !moved && (is_tired || !spin_wait(&spin, now_ns));
	}
	return NULL;
}

static int start(void)
{
	int r;

	list_init(&tender.comms);
	list_init(&tender.waiting);
	list_init(&tender.running);
	r = process_start_thread(&tender.thread, run, NULL);
	tender.is_running = !r;
	return r ? error_from_errno(r, "start the thread that tends streams") : 0;
}

static int add_comm(struct rail_comm *comm)
{
	struct stream_comm *state = calloc(1, sizeof(*state));

	if (!state)
		return error_from_errno(ENOMEM, "use a stream");
	state->comm = comm;
	staging_init(&state->staging);
	list_append(&tender.comms, &state->node);
	comm->streams = state;
	keeper_count_user(1);
	return 0;
}

int tender_adopt(struct rail_comm *comm, const struct device *device)
{
	uint64_t gpu = BIT(device->gpu->info.ordinal);
	int r = 0;

	if (comm->streams && comm->streams->gpus & gpu)
		return 0;
	tender_lock();
	if (!tender.is_running)
		r = start();
	if (r >= 0 && !comm->streams)
		r = add_comm(comm);
	if (comm->streams)
		comm->streams->gpus |= gpu;
	unlock();
	return r;
}

struct staging *tender_staging(const struct rail_comm *comm)
{
	return &comm->streams->staging;
}

void tender_add_batch(struct batch *batch)
{
	list_append(&tender.waiting, &batch->node);
}

static bool must_follow(const struct stream_call *call, const struct batch *earlier)
{
	const struct line *line = &call->batch->line;

	if (!earlier->is_queued || !earlier->mark || earlier->line.capture != line->capture)
		return false;
	for (const struct stream_call *other = earlier->calls; other; other = other->next)
		if (other->comm == call->comm && order_binds(&other->descriptor, &call->descriptor))
			return true;
	return false;
}

/* Batches of an open capture have never run, so they wait in the order in which they came. */
const struct batch *tender_find_predecessor(const struct stream_call *call)
{
	const struct batch *found = NULL;

	tender_lock();
	for (struct list *node = call->batch->node.prev;
	     call->comm && !found && node != &tender.waiting; node = node->prev)
		if (must_follow(call, CONTAINER_OF(node, struct batch, node)))
			found = CONTAINER_OF(node, struct batch, node);
	unlock();
	return found;
}

void tender_note_queued(struct batch *batch, const struct fault *fault)
{
	tender_lock();
	batch->is_queued = true;
	for (struct stream_call *call = batch->calls; call && fault; call = call->next)
		if (call->comm)
			site_fail_as(&call->comm->member.site, RAIL_ERR_GPU,
				     "a stream of rank %u refused an operation: %s", call->rank,
				     fault->text);
	tender_unlock();
}

void tender_set_timeout(struct rail_request *ticket, uint64_t timeout_ns)
{
	tender_lock();
	comm_lock(ticket->comm);
	for (uint32_t i = 0; ticket->stream_call && i < ticket->stream_call->part_count; i++) {
		struct operation *operation = &ticket->stream_call->parts[i].operation;

		operation->timeout_ns = timeout_ns;
		operation->timed_since_ns = 0;
	}
	comm_unlock(ticket->comm);
	unlock();
}

static bool catch_up(void)
{
	int passes = 0;

	while (passes < CATCH_UP_PASSES && pass(clock_now_ns()))
		passes++;
	return passes;
}

/* The thread must hear of what was begun here. */
static void catch_up_and_unlock(void)
{
	if (catch_up())
		tender_unlock();
	else
		unlock();
}

void tender_catch_up(void)
{
	if (!is_running())
		return;
	tender_lock();
	catch_up_and_unlock();
}

/* A stale graph would write over this rank's last input while a slower rank is reducing it. */
static void await_last_readers(const struct member *member)
{
	uint64_t done = atomic_load(&member->area->collectives_done);
	uint64_t deadline_ns = clock_now_ns() + LAST_READER_NS;

	while (!member_all_reached(member, done + 1) && !site_failed(&member->site) &&
	       clock_now_ns() < deadline_ns)
		usleep(SHORTEST_NAP_NS / NS_PER_US);
}

void tender_end_replays(struct rail_comm *comm)
{
	if (!comm->streams)
		return;
	if (comm->streams->has_idle_folds) {
		tender_catch_up();
		await_last_readers(&comm->member);
	}
	tender_lock();
	comm->streams->is_closing = true;
	catch_up_and_unlock();
}

void tender_forget(struct rail_comm *comm)
{
	struct stream_comm *state = comm->streams;

	if (!state)
		return;
	tender_lock();
	stream_comm_set_presence(state, PRESENCE_AWAY);
	list_remove(&state->node);
	comm->streams = NULL;
	unlock();
	keeper_count_user(-1);
	staging_clear(&state->staging);
	free(state);
	keeper_sweep();
}

/* The thread goes on while the process ends, and releases the streams of what has failed. */
void tender_exit(uint64_t patience_ns)
{
	bool is_locked;

	if (!is_running())
		return;
	tender.callers++;
	is_locked = process_lock_at_exit(&tender.lock, patience_ns);
	tender.callers--;
	if (!is_locked)
		return;
	catch_up();
	list_for_each(state, &tender.comms, struct stream_comm, node) {
		state->is_closing = true;
		if (state->comm->stream_calls)
			site_fail_as(&state->comm->member.site, RAIL_ERR_RANK_DEAD,
				     "rank %u exited with operations pending on a stream",
				     state->comm->member.rank);
	}
	catch_up();
	tender_unlock();
}
