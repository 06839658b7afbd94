/* A process's attachment to a daemon. Lock order: the client's, a communicator's, the memory's. */
#pragma once

#include <railyard/rail.h>

#include "ipc/client_page.h"
#include "ipc/shared_memory.h"
#include "ipc/ties.h"
#include "libclient/error.h"
#include "libclient/rpc.h"

struct allocation {
	char *base;
	uint64_t bytes;
	uint32_t handle;
	_Atomic uint32_t users; /* pending operations */
	bool is_on_device;	/* and so part of a struct device_memory */
};

static inline struct buffer_ref allocation_ref(const struct allocation *allocation,
					       const void *buffer)
{
	return (struct buffer_ref){ .offset = (uint64_t)((const char *)buffer - allocation->base),
				    .handle = allocation->handle,
				    .access = BUFFER_SHARED,
				    .memory_kind = allocation->is_on_device ? MEMORY_DEVICE
									    : MEMORY_HOST };
}

struct rail_client {
	uint32_t generation;	     /* of the process that attached */
	_Atomic uint32_t references; /* the handle, and each communicator until it is freed */
	struct list in_process;
	struct rpc rpc;
	struct client_page *page;
	int doorbell;
	pthread_mutex_t call_lock; /* for the page's log of calls; nothing is taken under it */
	_Atomic int completion_fd; /* -1 until somebody asks for it */
	struct meeting_place place;

	bool claims; /* waiting threads do node-local work */
	bool exact;
	uint64_t timeout_ns;
	uint64_t slice_bytes;

	_Atomic uint32_t joins; /* that the daemon has been asked for and that have not ended */
	_Atomic uint32_t waiters_asleep;
	_Atomic uint64_t next_life_check_ns;
	_Atomic bool daemon_lost;
	bool is_detaching;	     /* set under `lock` */
	pthread_mutex_t detach_lock; /* for using the socket from a thread that may outlive it */
	bool is_detached;	     /* its memory has gone */

	pthread_mutex_t lock; /* for `comms` */
	struct list comms;

	pthread_mutex_t memory_lock;
	struct allocation **allocations; /* by address */
	size_t allocation_count;

	pthread_mutex_t helper_lock; /* taken under any other */
	pthread_t helper;
	_Atomic bool has_helper, helper_must_stop;

	struct tie_book ties;
};

/* Raised in the child by each fork, which makes every older handle foreign. */
extern uint32_t process_generation;
int error_forked(void);

static inline int client_check(const struct rail_client *client)
{
	if (!client)
		return error_null("client");
	return client->generation == process_generation ? 0 : error_forked();
}

void client_unref(struct rail_client *client);
/* Looks at the lifeline if it has not lately. Zero for `now_ns` makes it look. */
bool client_daemon_is_lost(struct rail_client *client, uint64_t now_ns);
int map_and_close(int fd, uint64_t bytes, void **memory);

/* process.c: keeps the clients apart from children, and tells a clean exit from a death. */
void process_add_client(struct rail_client *client);
void process_remove_client(struct rail_client *client);
/* If it returns true, fork() waits for process_allow_forks(). */
bool process_try_bar_forks(void);
void process_allow_forks(void);
/* With every signal blocked. Returns zero or an errno. */
int process_start_thread(pthread_t *thread, void *(*run)(void *), void *context);
/* exit() may come from a signal handler that interrupted the holder, so never wait for long. */
bool process_lock_at_exit(pthread_mutex_t *mutex, uint64_t patience_ns);

/* memory.c. If an allocation holds the buffer, stores it with one more user. */
int memory_use(struct rail_client *client, const void *buffer, uint64_t bytes,
	       struct allocation **allocation);
/* Tells the daemon that the allocation, if it has a handle, is no more. */
void memory_unregister(struct rail_client *client, const struct allocation *allocation);
void memory_unmap_all(struct rail_client *client);
/* Later, since a group that was never posted may still count as a user. */
void memory_forget_all(struct rail_client *client);

/* helper.c: the thread that advances what no other thread is waiting for. */
int helper_start(struct rail_client *client);
void helper_stop(struct rail_client *client);
