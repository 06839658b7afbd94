/*
 * Two ranks and their daemon run one collective, and each may go to sleep at any moment that
 * spin_wait_for() could choose. Nobody has a timeout, so a lost wake-up is a deadlock.
 *
 * Inlines and labels bear the names of the functions that they model, in ipc/site.c, ipc/member.c,
 * ipc/member_collectives.c, ipc/run.c, libclient/wait.c, libclient/helper.c and
 * proxy/engine/{hosted,runs}.c. A rank's helper thread is a later stage of the rank: threads.pml
 * has them side by side.
 */

/* Mutants. */
#define NO_POST_FENCE 1	   /* announce(), after the stamp */
#define NO_ARM_FENCE 2	   /* wait_arm() makes a plain store */
#define NO_LAST_LOOK 3	   /* sleep_once() does not poll after arming */
#define NO_SHOWN_FENCE 4   /* member_end_shown() counts with a plain store */
#define NO_COOL_FENCE 5	   /* hosted_cool() clears daemon_polling with a plain store */
#define NO_COOL_LOOK 6	   /* and does not look again */
#define NO_RUNG_RESET 7	   /* or leaves daemon_rung set */
#define NO_MARK_FENCE 8	   /* finish_work() marks a round with a plain store */
#define NO_PARTING_LOOK 9  /* wait_hand_over() only arms */

/* Words. The first five are one for each rank. */
#define STAMP 0
#define ARMED 2
#define CLAIMING 4
#define LOADED 6
#define COLLECTIVES_DONE 8
#define CURSOR 10
#define DONE 11
#define DAEMON_POLLING 12
#define DAEMON_RUNG 13
#define WORDS 14

#define DAEMON 2
#define THREADS 3
#define OTHER (1 - me)

#include "memory.pml"

/* The input rides in the ring; a round is claimed; each rank loads first; the daemon must send. */
mtype = { small, shared, staged, across };
local mtype kind;
local bool claims; /* false with RAIL_PROGRESS=daemon */
bool doorbell;
bool unchanged[2]; /* the rank's bell, since it read it */

#define all_posted (load(STAMP) && load(STAMP + 1))
#define admitted (kind != staged || (load(LOADED) && load(LOADED + 1)))
#define run_has_claimable (kind != across && admitted && !load(CURSOR))
#define has_ended (kind == small || load(DONE))
#define owes_load (kind == staged && !load(LOADED + me))
#define site_has_claimer (load(CLAIMING) || load(CLAIMING + 1))

#define read_bell() unchanged[me] = true
#define forget_bell() unchanged[me] = false

/* threads.pml has the insides of these two. */
inline client_page_wake(member)
{
	unchanged[member] = false
}

inline client_page_sleep()
{
	drained && !unchanged[me]
}

inline site_wake(member)
{
	if
	:: d_step { drained && memory[ARMED + member]; memory[ARMED + member] = 0 };
		client_page_wake(member)
	:: !load(ARMED + member)
	fi
}

inline site_ring_daemon()
{
	if
	:: !load(DAEMON_POLLING) ->
		if
		:: d_step { drained && !memory[DAEMON_RUNG]; memory[DAEMON_RUNG] = 1 };
			doorbell = true
		:: load(DAEMON_RUNG)
		fi
	:: else
	fi
}

/* In ipc/member_collectives.c. */
inline announce_post()
{
	drained || mutant == NO_POST_FENCE;
	if
	:: kind == across -> site_ring_daemon()
	:: else
	fi;
	if
	:: load(ARMED) || load(ARMED + 1) ->
		if
		:: all_posted -> site_wake(OTHER)
		:: else
		fi
	:: else
	fi
}

/* With announce() of ipc/run.c, for the round that ends the run. */
inline finish_work()
{
	store_unless(NO_MARK_FENCE, DONE, 1);
	site_wake(0);
	site_wake(1)
}

/* With that announce() too: it wakes a laggard, or a waiter that will claim. */
inline do_own_round()
{
	store_unless(NO_MARK_FENCE, LOADED + me, 1);
	if
	:: !load(LOADED + OTHER) -> site_wake(OTHER)
	:: else ->
		if
		:: !load(CURSOR) && load(CLAIMING + OTHER) -> site_wake(OTHER)
		:: else
		fi
	fi
}

/* claims.pml has its inside. */
inline run_claim()
{
	if
	:: d_step { drained && !memory[CURSOR]; memory[CURSOR] = 1 }; finish_work()
	:: drained && memory[CURSOR]
	fi
}

inline ring_if_unclaimed()
{
	if
	:: run_has_claimable && !site_has_claimer -> site_ring_daemon()
	:: else
	fi
}

/*
 * With member_advance_run(). Stamps and marks only rise, so a look that reads them all at its start
 * finds the least. A rank that has done its own round looks again, as every caller does.
 */
inline member_progress(claim)
{
	do
	:: atomic { !all_posted -> break }
	:: atomic { all_posted && has_ended -> goto ended }
	:: all_posted && !has_ended && owes_load -> do_own_round()
	:: all_posted && !has_ended && !owes_load && claim && run_has_claimable -> run_claim()
	:: all_posted && !has_ended && !owes_load && !claim && run_has_claimable ->
		ring_if_unclaimed();
		break
	:: atomic { all_posted && !has_ended && !owes_load && !run_has_claimable -> break }
	od
}

inline wait_arm()
{
	store_unless(NO_ARM_FENCE, ARMED + me, 1)
}

inline wait_enter()
{
	atomic {
		if
		:: load(ARMED + me) -> store(ARMED + me, 0)
		:: else
		fi;
		if
		:: load(CLAIMING + me) != claims -> store_buffered(CLAIMING + me, claims)
		:: else
		fi
	}
}

proctype rank(byte me)
{
	bool has_tested;

	if
	:: kind == small -> /* member_show(), and then member_end_shown() or member_adopt() */
		store_buffered(STAMP + me, 1);
		if
		:: all_posted ->
			store_unless(NO_SHOWN_FENCE, COLLECTIVES_DONE + me, 1);
			site_wake(OTHER);
			goto ended
		:: true -> wait_enter(); announce_post(); goto attendance_wait
		fi
	:: true -> /* post_and_wait() */
		wait_enter();
		store_buffered(STAMP + me, 1);
		announce_post();
		goto attendance_wait
	:: true -> /* post_and_leave() */
		store_buffered(STAMP + me, 1);
		announce_post()
	fi;

wait_hand_over:
	read_bell(); /* the helper's, at the latest */
	wait_arm();
	if
	:: mutant == NO_PARTING_LOOK
	:: else -> member_progress(false)
	fi;
	if
	:: true -> goto helper /* the rank makes no further call */
	:: forget_bell(); wait_enter(); goto attendance_wait
	:: atomic { !has_tested; forget_bell(); has_tested = true }; /* rail_test() */
		wait_enter();
		member_progress(claims);
		store_buffered(CLAIMING + me, 0); /* wait_leave() */
		goto wait_hand_over
	fi;

attendance_wait:
	has_tested = true;
	member_progress(claims);
	read_bell(); /* sleep_once() */
	wait_arm();
	if
	:: mutant == NO_LAST_LOOK
	:: else -> member_progress(claims)
	fi;
	client_page_sleep();
	wait_enter();
	goto attendance_wait;

helper:
	has_tested = true;
	client_page_sleep();
	read_bell();
	wait_arm(); /* tend() */
	member_progress(false);
	goto helper;

ended:
	atomic { /* what no longer matters is forgotten, so that states merge */
		drained;
		memory[ARMED + me] = 0;
		memory[CLAIMING + me] = 0;
		forget_bell();
		has_tested = false
	}
}

/* With should_claim(). Across nodes, the round stands for the network's. */
inline hosted_progress()
{
	if
	:: all_posted && kind == across && !load(DONE) -> finish_work(); goto hosted_heat
	:: all_posted && kind != small && run_has_claimable ->
		if
		:: !site_has_claimer -> run_claim(); goto hosted_heat
		:: else
		fi
	:: else
	fi
}

proctype daemon(byte me)
{
	if
	:: true -> goto hosted_heat
	:: true
	fi;
end_asleep:
	atomic { doorbell; doorbell = false };
	if /* heat_if_rung() */
	:: load(DAEMON_RUNG)
	:: else -> goto end_asleep
	fi;
hosted_heat:
	atomic { drained; memory[DAEMON_POLLING] = 1 };
	hosted_progress();
	/* hosted_cool() */
	atomic { drained; memory[DAEMON_RUNG] = memory[DAEMON_RUNG] && mutant == NO_RUNG_RESET };
	store_unless(NO_COOL_FENCE, DAEMON_POLLING, 0);
	if
	:: mutant == NO_COOL_LOOK
	:: else -> hosted_progress()
	fi;
	goto end_asleep
}

init
{
	atomic {
		start_memory();
		if
		:: kind = small
		:: kind = across
		:: kind = shared
		:: kind = staged
		:: kind = shared; claims = true
		:: kind = staged; claims = true
		fi;
		run rank(0);
		run rank(1);
		run daemon(DAEMON)
	}
}
