/*
 * Runs a kernel's host build with a thread for each of the grid's, and turns a bad access into the
 * sticky error. The queue's thread watches over the grid, and stops it with a signal when the GPU
 * passes to another process or the process has faulted.
 */
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/cuda/stand_in/queue.h"

#define STOP_SIGNAL (SIGRTMAX - 3)
#define SLICE_NS (2 * NS_PER_MS)

struct barrier {
	uint32_t threads;
	_Atomic uint32_t arrived, votes, round;
	bool outcome;
};

struct runner {
	struct grid *grid;
	struct grid_thread self;
	pthread_t thread;
};

struct grid {
	struct list link;
	const struct work *launch;
	struct engine *engine;
	sem_t finished;
	uint32_t count;
	struct barrier barriers[MOST_BLOCKS];
	struct runner runners[MOST_BLOCKS * MOST_THREADS];
};

/* This process's use of one GPU. It has the turn whenever it has grids and is not paused. */
struct engine {
	pthread_mutex_t lock;
	struct list grids;
	uint64_t turn_since_ns;
	_Atomic uint32_t is_paused;
};

static struct engine engines[MOST_DEVICES];
static struct sigaction displaced[2]; /* for SIGSEGV and SIGBUS */
/* Signal handlers read these, so they must not be allocated on first use. */
static _Thread_local __attribute__((tls_model("initial-exec"))) sigjmp_buf *volatile escape;
static _Thread_local __attribute__((tls_model("initial-exec"))) struct engine *volatile own_engine;

__attribute__((constructor)) static void start_engines(void)
{
	for (int ordinal = 0; ordinal < MOST_DEVICES; ordinal++) {
		pthread_mutex_init(&engines[ordinal].lock, NULL);
		list_init(&engines[ordinal].grids);
	}
}

static void sleep_while(_Atomic uint32_t *word, uint32_t value)
{
	while (*word == value)
		syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

static void wake_all(_Atomic uint32_t *word)
{
	syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void on_bad_access(int number)
{
	struct sigaction *other = &displaced[number == SIGBUS];

	if (escape) {
		sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
		siglongjmp(*escape, 1);
	}
	/* The program's own fault: it happens again, under the handler that the program had. */
	sigaction(number, other, NULL);
	*other = (struct sigaction){ .sa_handler = SIG_DFL };
}

static void on_stop(UNUSED int number)
{
	int saved = errno;

	if (escape && own_engine) {
		sleep_while(&own_engine->is_paused, true);
		if (sticky_error)
			siglongjmp(*escape, 1);
	}
	errno = saved;
}

/* Every time, since test frameworks put in handlers of their own as they go. */
static void install_handlers(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct sigaction ours = { .sa_handler = on_bad_access, .sa_flags = SA_ONSTACK }, found;

	pthread_mutex_lock(&lock);
	for (int i = 0; i < 2; i++) {
		sigaction(i ? SIGBUS : SIGSEGV, &ours, &found);
		if (found.sa_handler != on_bad_access)
			displaced[i] = found;
	}
	pthread_mutex_unlock(&lock);
}

static void run_with_escape(void (*run)(void *argument), void *argument)
{
	sigjmp_buf point;

	if (!sigsetjmp(point, true)) {
		escape = &point;
		run(argument);
	}
	escape = NULL;
}

void run_guarded(void (*run)(void *argument), void *argument)
{
	install_handlers();
	run_with_escape(run, argument);
}

static bool any_in_block(void *state, bool mine)
{
	struct barrier *barrier = state;
	uint32_t round = barrier->round;

	barrier->votes += mine;
	if (++barrier->arrived < barrier->threads) {
		sleep_while(&barrier->round, round);
		/* The next round cannot end, and change it, without this thread. */
		return barrier->outcome;
	}
	barrier->outcome = atomic_exchange(&barrier->votes, 0);
	barrier->arrived = 0;
	barrier->round++;
	wake_all(&barrier->round);
	return barrier->outcome;
}

static void call_kernel(void *argument)
{
	const struct runner *runner = argument;

	/* A stop that came before there was an escape did nothing. */
	on_stop(0);
	runner->grid->launch->kernel(runner->self, runner->grid->launch->arguments);
}

static void *run_thread(void *argument)
{
	struct runner *runner = argument;
	sigset_t stop;

	own_engine = runner->grid->engine;
	sigemptyset(&stop);
	sigaddset(&stop, STOP_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &stop, NULL);
	run_with_escape(call_kernel, runner);
	sem_post(&runner->grid->finished);
	return NULL;
}

static void interrupt(const struct grid *grid)
{
	for (uint32_t i = 0; i < grid->count; i++)
		pthread_kill(grid->runners[i].thread, STOP_SIGNAL);
}

/* With the engine's lock and the turn. */
static void give_way_if_due(struct engine *engine, int ordinal)
{
	if (clock_now_ns() - engine->turn_since_ns < SLICE_NS || !turn_is_wanted(ordinal))
		return;
	engine->is_paused = true;
	list_for_each(grid, &engine->grids, struct grid, link)
		interrupt(grid);
	control->preemptions++;
	turn_give(ordinal);
	turn_take(ordinal);
	engine->turn_since_ns = clock_now_ns();
	engine->is_paused = false;
	wake_all(&engine->is_paused);
}

static void start_grid(struct grid *grid, int ordinal)
{
	struct engine *engine = grid->engine;
	uint32_t blocks = grid->launch->blocks, threads = grid->launch->threads;

	pthread_mutex_lock(&engine->lock);
	if (list_empty(&engine->grids)) {
		turn_take(ordinal);
		engine->turn_since_ns = clock_now_ns();
	}
	give_way_if_due(engine, ordinal);
	for (uint32_t block = 0; block < blocks; block++)
		grid->barriers[block].threads = threads;
	for (uint32_t i = 0; i < grid->count; i++) {
		struct runner *runner = &grid->runners[i];

		runner->grid = grid;
		runner->self = (struct grid_thread){ i / threads,
						     blocks,
						     i % threads,
						     threads,
						     threads > 1 ? any_in_block : NULL,
						     &grid->barriers[i / threads] };
		runner->thread = start_thread(run_thread, runner);
	}
	list_append(&engine->grids, &grid->link);
	pthread_mutex_unlock(&engine->lock);
}

static void watch_grid(struct grid *grid, int ordinal)
{
	struct engine *engine = grid->engine;

	for (uint32_t left = grid->count; left;) {
		struct timespec until = clock_timespec(clock_now_ns() + SLICE_NS);

		if (sem_clockwait(&grid->finished, CLOCK_MONOTONIC, &until) == 0) {
			left--;
			continue;
		}
		pthread_mutex_lock(&engine->lock);
		if (sticky_error)
			interrupt(grid);
		else
			give_way_if_due(engine, ordinal);
		pthread_mutex_unlock(&engine->lock);
	}
	pthread_mutex_lock(&engine->lock);
	list_remove(&grid->link);
	if (list_empty(&engine->grids))
		turn_give(ordinal);
	pthread_mutex_unlock(&engine->lock);
}

void run_grid(int ordinal, const struct work *launch)
{
	struct sigaction stop = { .sa_handler = on_stop, .sa_flags = SA_RESTART };
	struct grid grid = {
		.launch = launch,
		.engine = &engines[ordinal],
		.count = launch->blocks * launch->threads,
	};

	install_handlers();
	sigaction(STOP_SIGNAL, &stop, NULL);
	sem_init(&grid.finished, 0, 0);
	start_grid(&grid, ordinal);
	watch_grid(&grid, ordinal);
	for (uint32_t i = 0; i < grid.count; i++)
		pthread_join(grid.runners[i].thread, NULL);
	sem_destroy(&grid.finished);
}
