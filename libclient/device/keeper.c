#include "libclient/device/keeper.h"

#include <stdlib.h>
#include <unistd.h>

#include "libclient/device/device.h"
#include "libclient/device/tender.h"

#define TICK_US 100000
#define EXIT_PATIENCE_NS NS_PER_S

static struct {
	_Atomic bool is_running, must_stop;
	uint32_t generation;
	pthread_mutex_t busy; /* the thread is in the driver */
	pthread_t thread;
	struct resource *_Atomic unused[2]; /* by `may_wait` */
	_Atomic int shut_gates, users;
} keeper = { .busy = PTHREAD_MUTEX_INITIALIZER };

void resource_put(struct resource *resource)
{
	struct resource *_Atomic *unused;

	if (!resource || atomic_fetch_sub(&resource->references, 1) > 1)
		return;
	keeper_count_user(-resource->is_user);
	unused = &keeper.unused[resource->may_wait];
	resource->next_unused = *unused;
	while (!atomic_compare_exchange_weak(unused, &resource->next_unused, resource))
		;
}

bool keeper_is_running(void)
{
	return keeper.is_running && keeper.generation == process_generation;
}

void keeper_count_gate(int change)
{
	keeper.shut_gates += change;
}

void keeper_count_user(int change)
{
	keeper.users += change;
}

static bool sweep(bool may_wait)
{
	struct resource *first = atomic_exchange(&keeper.unused[may_wait], NULL);
	bool found = first;

	while (first) {
		struct resource *next = first->next_unused;

		first->dispose(first);
		first = next;
	}
	return found;
}

bool keeper_sweep_now(void)
{
	return keeper_is_running() && sweep(false);
}

void keeper_sweep(void)
{
	if (!keeper.shut_gates)
		keeper_sweep_now();
}

static void *run(UNUSED void *context)
{
	pthread_setname_np(pthread_self(), "rail-keeper");
	while (!keeper.must_stop) {
		usleep(TICK_US);
		pthread_mutex_lock(&keeper.busy);
		if (!keeper.must_stop) {
			if (keeper.users && devices_probe())
				tender_catch_up();
			keeper_sweep();
			if (!keeper.shut_gates)
				sweep(true);
		}
		pthread_mutex_unlock(&keeper.busy);
	}
	return NULL;
}

/* The driver's own teardown follows. It may wait for streams, and nothing may call it meanwhile. */
static void at_exit(void)
{
	if (!keeper_is_running())
		return;
	keeper.must_stop = true;
	tender_exit(EXIT_PATIENCE_NS);
	if (process_lock_at_exit(&keeper.busy, EXIT_PATIENCE_NS))
		pthread_mutex_unlock(&keeper.busy);
}

int keeper_start(void)
{
	int r;

	if (keeper.is_running)
		return 0;
	keeper.generation = process_generation;
	r = process_start_thread(&keeper.thread, run, NULL);
	if (r)
		return error_from_errno(r, "start the thread that watches GPUs");
	pthread_detach(keeper.thread);
	keeper.is_running = true;
	atexit(at_exit);
	return 0;
}
