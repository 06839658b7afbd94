/*
 * Simulated time. Threads take turns in the order in which they are due, and a turn lasts for as
 * long as the model charges it. clock_gettime() is wrapped to show this time.
 */
#pragma once

#include "base/clock.h"
#include "base/util.h"

struct event {
	void (*fire)(struct event *event);
};

struct thread {
	struct event event;
	void (*take_turn)(struct thread *thread);
	uint64_t due_ns, free_ns;
	uint64_t busy_ns; /* all that it has been charged */
	int64_t *heap;	  /* where its allocations are counted */
	bool is_halted;
};

void timeline_start(void);
/* Forgets what is still to come, after showing each event to `drop`. */
void timeline_stop(void (*drop)(struct event *event));
/* When the present turn began, and how far it has come. */
uint64_t timeline_turn_ns(void);
uint64_t timeline_now_ns(void);
void timeline_charge(uint64_t ns);
void timeline_add(struct event *event, uint64_t due_ns);
/* Fires the next event, unless there is none by `limit_ns`: then the time moves there. */
bool timeline_step(uint64_t limit_ns);

void thread_init(struct thread *thread, void (*take_turn)(struct thread *thread), int64_t *heap);
void thread_wake(struct thread *thread, uint64_t due_ns);

/* heap.c: from now on, what is allocated and freed counts there, or nowhere. Returns the last. */
int64_t *heap_count_in(int64_t *bytes);
/* For the simulator's own use: zeroed, never counted, and never NULL. */
void *own_alloc(size_t bytes);
void own_free(void *memory);
