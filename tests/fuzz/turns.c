#include "tests/fuzz/turns.h"

#include <poll.h>
#include <semaphore.h>
#include <sodium.h>
#include <string.h>
#include <sys/epoll.h>

#include "base/spin.h"
#include "daemon/config.h"
#include "proxy/worker.h"
#include "tests/fuzz/hardware.h"
#include "tests/fuzz/target.h"
#include "tests/link/random.h"

/* A handed-over state may give its successor any number of proxy threads. */
#define MOST_THREADS (16 + MAX_PROXY_THREADS)
#define START_NS (1000 * NS_PER_S)
/* A thread that polls in vain this often is put to sleep, for longer each time. */
#define VAIN_POLLS 64
#define VAIN_POLL_NS (100 * NS_PER_US)

/* It is ready once any of the things that it waits for has happened. */
struct wait {
	uint64_t due_ns;
	int fd; /* or zero */
	sem_t *semaphore;
	const struct taker *end_of;
};

struct taker {
	pthread_t thread;
	sem_t turn;
	struct wait wait;
	void *(*start)(void *argument);
	void *argument;
	uint64_t vain_polls;
	bool has_ended;
};

static struct {
	struct taker takers[MOST_THREADS]; /* the fuzzer's thread is the first */
	uint32_t count;
	uint64_t now_ns, random, polls, awaited_poll;
	void (*act)(void);
	bool refuses_threads;
	cpu_set_t cpus; /* that the process had */
} turns;

static _Thread_local struct taker *self;

int REAL(sem_wait)(sem_t *semaphore);

static bool is_ready(const struct taker *taker, const struct pollfd *polled)
{
	const struct wait *wait = &taker->wait;
	int value = 0;

	if (wait->semaphore)
		sem_getvalue(wait->semaphore, &value);
	return wait->due_ns <= turns.now_ns || polled->revents || value > 0 ||
	       (wait->end_of && wait->end_of->has_ended);
}

static struct taker *choose_next(void)
{
	struct pollfd polled[MOST_THREADS];
	uint32_t last = (uint32_t)(self - turns.takers);

	for (uint32_t i = 0; i < turns.count; i++) {
		int fd = turns.takers[i].wait.fd;

		polled[i] = (struct pollfd){ .fd = fd ? fd : -1, .events = POLLIN };
	}
	while (poll(polled, turns.count, 0) < 0)
		continue;
	for (;;) {
		uint64_t next_ns = NEVER;

		for (uint32_t i = 1; i <= turns.count; i++) {
			uint32_t at = (last + i) % turns.count;

			if (at && is_ready(&turns.takers[at], &polled[at]))
				return &turns.takers[at];
			next_ns = MIN(next_ns, turns.takers[at].wait.due_ns);
		}
		if (is_ready(turns.takers, polled))
			return turns.takers;
		REQUIRE(next_ns != NEVER);
		turns.now_ns = next_ns;
	}
}

static void await_turn(void)
{
	while (REAL(sem_wait)(&self->turn) < 0)
		continue;
}

static void wait_for(struct wait wait)
{
	struct taker *next;

	self->wait = wait;
	next = choose_next();
	if (next == self)
		return;
	sem_post(&next->turn);
	await_turn();
}

static void *take_turns(void *taker)
{
	self = taker;
	await_turn();
	self->start(self->argument);
	self->has_ended = true;
	self->wait = (struct wait){ .due_ns = NEVER };
	sem_post(&choose_next()->turn);
	return NULL;
}

static struct taker *taker_new(void)
{
	struct taker *taker = &turns.takers[turns.count++];

	REQUIRE(turns.count <= MOST_THREADS && sem_init(&taker->turn, 0, 0) == 0);
	return taker;
}

/* The newest, since a thread that has been joined gives up its id. */
static struct taker *taker_of(pthread_t thread)
{
	struct taker *taker = &turns.takers[turns.count - 1];

	for (; !pthread_equal(taker->thread, thread); taker--)
		REQUIRE(taker > turns.takers);
	return taker;
}

/* A turn passes much sooner to a thread on the same CPU. */
static void keep_to_this_cpu(void)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	sched_getaffinity(0, sizeof(turns.cpus), &turns.cpus);
	sched_setaffinity(0, sizeof(one), &one);
}

void turns_begin(void)
{
	memset(&turns, 0, sizeof(turns));
	turns.now_ns = START_NS;
	self = taker_new();
	keep_to_this_cpu();
}

void turns_end(void)
{
	for (uint32_t i = 1; i < turns.count; i++)
		REQUIRE(turns.takers[i].has_ended);
	self = NULL;
	sched_setaffinity(0, sizeof(turns.cpus), &turns.cpus);
}

void turns_pass(uint64_t duration_ns)
{
	wait_for((struct wait){ .due_ns = turns.now_ns + duration_ns });
}

void turns_rouse(pthread_t thread)
{
	struct taker *taker = taker_of(thread);

	if (taker->wait.fd)
		taker->wait.due_ns = 0;
}

void turns_forget_others(void)
{
	for (uint32_t i = 0; i < turns.count; i++)
		turns.takers[i].wait = (struct wait){ .due_ns = NEVER };
}

void turns_at_poll(uint64_t n, void (*act)(void))
{
	turns.awaited_poll = n;
	turns.act = act;
}

uint64_t turns_polls(void)
{
	return turns.polls;
}

/* ---- What the daemons call ---- */

WRAP(pthread_create, int)
(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument)
{
	struct taker *taker;

	if (!self)
		return REAL(pthread_create)(thread, attributes, start, argument);
	if (turns.refuses_threads)
		return EAGAIN;
	taker = taker_new();
	taker->start = start;
	taker->argument = argument;
	REQUIRE(REAL(pthread_create)(thread, attributes, take_turns, taker) == 0);
	taker->thread = *thread;
	return 0;
}

WRAP(pthread_join, int)(pthread_t thread, void **result)
{
	if (self)
		wait_for((struct wait){ .due_ns = NEVER, .end_of = taker_of(thread) });
	return REAL(pthread_join)(thread, result);
}

/* A worker that gets no thread works in its owner's. */
WRAP(worker_submit, void)(struct worker *worker, struct work *work)
{
	turns.refuses_threads = true;
	REAL(worker_submit)(worker, work);
	turns.refuses_threads = false;
}

WRAP(sem_wait, int)(sem_t *semaphore)
{
	if (self)
		wait_for((struct wait){ .due_ns = NEVER, .semaphore = semaphore });
	return REAL(sem_wait)(semaphore);
}

WRAP(epoll_wait, int)(int fd, struct epoll_event *events, int room, int timeout_ms)
{
	uint64_t delay_ns = timeout_ms < 0 ? NEVER : (uint64_t)timeout_ms * NS_PER_MS;
	int count;

	if (++turns.polls == turns.awaited_poll) {
		turns.act();
		wait_for((struct wait){ 0 });
		delay_ns = 0;
	}
	hardware_settle();
	count = REAL(epoll_wait)(fd, events, room, 0);
	self->vain_polls = count || delay_ns ? 0 : self->vain_polls + 1;
	if (self->vain_polls > VAIN_POLLS)
		delay_ns = (self->vain_polls - VAIN_POLLS) * VAIN_POLL_NS;
	if (count || !delay_ns)
		return count;
	wait_for((struct wait){ .due_ns = clock_after(turns.now_ns, delay_ns), .fd = fd });
	return REAL(epoll_wait)(fd, events, room, 0);
}

WRAP(spin_wait_for, bool)
(UNUSED struct spin *spin, UNUSED uint64_t now_ns, UNUSED enum proximity awaited)
{
	return false;
}

WRAP(clock_gettime, int)(clockid_t clock, struct timespec *now)
{
	if (!self)
		return REAL(clock_gettime)(clock, now);
	turns.now_ns += NS_PER_US;
	*now = clock_timespec(turns.now_ns);
	return 0;
}

WRAP(randombytes_buf, void)(void *const buffer, const size_t bytes)
{
	for (size_t i = 0; i < bytes; i++)
		((uint8_t *)buffer)[i] = (uint8_t)random_below(&turns.random, 256);
}
