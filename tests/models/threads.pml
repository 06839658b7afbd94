/*
 * Two threads of one rank have a request each on one communicator, which a peer completes in either
 * order. A thread waits for its request, or tests it, or leaves it to the others and the helper. Both
 * requests must end and every waiter return, with no timeout.
 *
 * Inlines bear the names of the functions that they model, in libclient/wait.c, request.c and
 * helper.c, and ipc/site.c.
 */

/* Mutants. */
#define NO_BELL_CHECK 1	    /* the futex sleeps whatever the bell reads */
#define NO_LAST_LOOK 2	    /* sleep_once() does not poll after arming */
#define NO_ENDED_WAKE 3	    /* request_ended() wakes nobody */
#define NO_HAND_OVER 4	    /* wait_leave() does not call wait_hand_over() */
#define NO_ARM_FENCE 5	    /* wait_arm() makes a plain store */
#define NO_PUBLISH_FENCE 6  /* the peer publishes with a plain store */
#define LATE_BELL_READ 7    /* sleep_once() reads the bell after its last look */

/* Words. The first is one for each request. */
#define ARRIVED 0
#define ARMED 2
#define SLEEPER 3
#define SLEEPERS 4
#define WORDS 5

#define HELPER_THREAD 2
#define PEER 3
#define THREADS 4
#define client_of(thread) 0

#include "memory.pml"
#include "bell.pml"

bool is_locked, needs_helper, is_pending[2], is_done[2];
byte pollers, sleepers, waiters_asleep;

#define member_is_idle (!is_pending[0] && !is_pending[1])

inline comm_lock()
{
	d_step { drained && !is_locked; is_locked = true }
}

inline comm_unlock()
{
	d_step { drained; is_locked = false }
}

inline request_ended(request)
{
	d_step { is_pending[request] = false; is_done[request] = true; moved = true };
	if
	:: waiters_asleep && mutant != NO_ENDED_WAKE -> client_page_wake(0, WAITER)
	:: else
	fi
}

inline progress_one(request)
{
	if
	:: is_pending[request] && load(ARRIVED + request) -> request_ended(request)
	:: else
	fi
}

inline member_progress()
{
	moved = false;
	progress_one(0);
	progress_one(1)
}

inline wait_arm(whom)
{
	store_buffered(SLEEPER, whom);
	store_unless(NO_ARM_FENCE, ARMED, 1)
}

inline wait_enter()
{
	pollers++;
	if
	:: load(ARMED) -> store(ARMED, 0)
	:: else
	fi
}

inline wait_hand_over()
{
	if
	:: pollers || member_is_idle
	:: !pollers && !member_is_idle && sleepers ->
		needs_helper = true;
		wait_arm(WAITER);
		client_page_wake(0, WAITER)
	:: else ->
		needs_helper = true;
		wait_arm(HELPER);
		member_progress();
		if
		:: moved -> member_progress()
		:: else
		fi;
		if
		:: moved && !member_is_idle -> client_page_wake(0, HELPER)
		:: else
		fi
	fi
}

inline wait_leave()
{
	pollers--;
	if
	:: mutant != NO_HAND_OVER -> wait_hand_over()
	:: else
	fi
}

inline sleep_once()
{
	read_bell();
	waiters_asleep++;
	comm_lock();
	d_step { sleepers++; pollers-- }; /* wait_doze() */
	if
	:: !pollers -> wait_arm(WAITER)
	:: else
	fi;
	if
	:: mutant != NO_LAST_LOOK -> member_progress()
	:: else
	fi;
	comm_unlock();
	if
	:: !moved && !is_done[me] ->
		unchanged[me] = unchanged[me] || mutant == LATE_BELL_READ;
		client_page_sleep(WAITER)
	:: else -> forget_bell()
	fi;
	waiters_asleep--;
	comm_lock();
	sleepers--; /* wait_rouse() */
	wait_enter();
	comm_unlock()
}

proctype thread(byte me)
{
	bool moved, only_tests;

	comm_lock();
	is_pending[me] = true;
	if
	:: wait_enter() /* post_and_wait(), or with no time to wait, rail_test() */
		if
		:: only_tests = true
		:: true
		fi
	:: wait_hand_over(); comm_unlock(); goto left /* post_and_leave() */
	fi;
	comm_unlock();
	do /* attendance_wait() */
	:: is_done[me] -> break
	:: else ->
		comm_lock();
		member_progress();
		comm_unlock();
		if
		:: only_tests -> break
		:: !only_tests && !moved && !is_done[me] -> sleep_once()
		:: !only_tests
		fi
	od;
	comm_lock();
	wait_leave();
	comm_unlock();
left:
	atomic { moved = false; only_tests = false };
	is_done[me]
}

/* run() and tend(), until both requests have ended. */
proctype helper(byte me)
{
	bool moved;

	do
	:: d_step { read_bell(); moved = false };
		if
		:: needs_helper ->
			comm_lock();
			if
			:: pollers || sleepers || member_is_idle -> needs_helper = false
			:: else -> wait_arm(HELPER); member_progress()
			fi;
			comm_unlock()
		:: else
		fi;
		if
		:: moved
		:: else -> /* client_page_sleep(), in which it may stay */
			begin_sleep(HELPER);
end_asleep:		atomic { !asleep[me]; memory[SLEEPERS]-- }
		fi
	od
}

/* With site_wake() and site_wake_armed(). */
inline complete(request)
{
	store_unless(NO_PUBLISH_FENCE, ARRIVED + request, 1);
	if
	:: load(ARMED) ->
		if
		:: d_step { drained && memory[ARMED]; memory[ARMED] = 0 };
			whom = load(SLEEPER);
			client_page_wake(0, whom);
			whom = 0
		:: drained && !memory[ARMED]
		fi
	:: else
	fi
}

/* The threads are alike, so one order stands for both. */
proctype peer(byte me)
{
	byte whom;

	complete(0);
	complete(1)
}

init
{
	atomic {
		start_memory();
		run thread(0);
		run thread(1);
		run helper(HELPER_THREAD);
		run peer(PEER)
	}
}
