/*
 * Waiting. A thread attends the communicators that it waits on: it polls them and does their work,
 * then sleeps on the client's bell. What it leaves pending passes to another waiter or the helper.
 */
#pragma once

#include <sched.h>

#include "libclient/comm.h"

#define ATTENDED_COMMS 16

/* Zeroed is empty. */
struct attendance {
	uint32_t count;
	struct rail_comm *comms[ATTENDED_COMMS];
	bool partial; /* some of what is awaited will not ring the first communicator's bell */
	enum proximity awaited; /* as of the last poll */
};

/* Communicators past ATTENDED_COMMS are left to the helper. */
void attendance_add(struct attendance *attendance, struct rail_comm *comm);
/* Works until `done`, which is called without locks. False if the deadline came first; with a
 * deadline of zero it does one piece of work. */
bool attendance_wait(struct attendance *attendance, bool (*done)(void *), void *context,
		     uint64_t deadline_ns);
void attendance_end(struct attendance *attendance);

/* The rest need the communicator's lock. */
static inline void wait_note_core(struct rail_comm *comm)
{
	member_note_core(&comm->member, sched_getcpu());
}

/* Whether polling would only keep those who are awaited from running. */
static inline bool wait_needs_core(const struct rail_comm *comm, enum proximity awaited)
{
	return awaited == AWAITED_UNKNOWN ? comm->shares_core : awaited == AWAITED_HERE;
}

void wait_enter(struct rail_comm *comm);
void wait_leave(struct rail_comm *comm);
/* A poller goes to sleep, and wakes. In between, look for work once more. */
void wait_doze(struct rail_comm *comm);
void wait_rouse(struct rail_comm *comm);
/* Polls for about as long as a sleep and a wake-up would cost, without letting go of the lock. */
void wait_briefly(struct rail_comm *comm, const _Atomic bool *done);
/* Lets a rank on this core run, and keeps the lock. False if it is better to sleep. */
bool wait_yield(void);
/* Sees to it that somebody advances what is pending, if no thread is polling. */
void wait_hand_over(struct rail_comm *comm);
/* Asks to be woken by progress. Look for work once more before sleeping. */
void wait_arm(struct rail_comm *comm, enum sleeper whom);
/* Fails the communicator if the daemon is lost. */
void wait_watch_daemon(struct rail_comm *comm, uint64_t now_ns);
/* Returns when to call it again. */
uint64_t wait_watch(struct rail_comm *comm, uint64_t now_ns);
