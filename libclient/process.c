/* What the library does about fork, exit and signals. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "libclient/rma/domain.h"

#define EXIT_PATIENCE_NS (50 * NS_PER_MS)

uint32_t process_generation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list clients = { &clients, &clients };

int error_forked(void)
{
	return error_set(RAIL_ERR_FORKED,
			 "this handle belongs to the parent process; after a fork, "
			 "call rail_attach() anew");
}

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

/* The child must not keep a socket open, or the daemon would miss its parent's death. */
static void in_child(void)
{
	process_generation++;
	list_for_each(client, &clients, struct rail_client, in_process) {
		if (client->generation + 1 != process_generation)
			continue;
		rpc_destroy(&client->rpc);
		close(client->doorbell);
		if (client->completion_fd >= 0)
			close(client->completion_fd);
	}
	pthread_mutex_unlock(&lock);
}

bool process_lock_at_exit(pthread_mutex_t *mutex, uint64_t patience_ns)
{
	struct timespec deadline = clock_timespec(clock_now_ns() + patience_ns);

	return pthread_mutex_clocklock(mutex, CLOCK_MONOTONIC, &deadline) == 0;
}

static bool lock_soon(pthread_mutex_t *mutex)
{
	return process_lock_at_exit(mutex, EXIT_PATIENCE_NS);
}

/* A rank that exits with success and nothing pending has left, as if by rail_comm_destroy(). */
static void at_exit(int status, UNUSED void *context)
{
	if (status || !lock_soon(&lock))
		return;
	list_for_each(client, &clients, struct rail_client, in_process) {
		if (client->generation != process_generation || !lock_soon(&client->lock))
			continue;
		list_for_each(comm, &client->comms, struct rail_comm, in_client) {
			if (!lock_soon(&comm->lock))
				continue;
			if (domains_are_flushed(comm) && comm_is_idle(comm))
				member_leave_if_idle(&comm->member);
			comm_unlock(comm);
		}
		pthread_mutex_unlock(&client->lock);
	}
	pthread_mutex_unlock(&lock);
}

static void install_hooks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
	on_exit(at_exit, NULL);
}

void process_add_client(struct rail_client *client)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install_hooks);
	pthread_mutex_lock(&lock);
	client->generation = process_generation;
	list_append(&clients, &client->in_process);
	pthread_mutex_unlock(&lock);
}

void process_remove_client(struct rail_client *client)
{
	pthread_mutex_lock(&lock);
	list_remove(&client->in_process);
	pthread_mutex_unlock(&lock);
}

bool process_try_bar_forks(void)
{
	return pthread_mutex_trylock(&lock) == 0;
}

void process_allow_forks(void)
{
	pthread_mutex_unlock(&lock);
}

int process_start_thread(pthread_t *thread, void *(*run)(void *), void *context)
{
	pthread_attr_t attributes;
	sigset_t every_signal;
	int r;

	sigfillset(&every_signal);
	pthread_attr_init(&attributes);
	pthread_attr_setsigmask_np(&attributes, &every_signal);
	r = pthread_create(thread, &attributes, run, context);
	pthread_attr_destroy(&attributes);
	return r;
}
