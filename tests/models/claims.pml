/*
 * A rank and the daemon claim the rounds of a run, and then of its heir on the same board, while the
 * rank that owns the buffer may abort at any moment and take the buffer back.
 *
 *  - No round runs twice, or for a run that has ended, or before its scratch is free.
 *  - A run is done only if every round ran, on a buffer that was still the run's.
 *  - Nobody touches the buffer once its owner has found no holder.
 *  - Without an abort, both runs end.
 *
 * Inlines bear the names of the functions that they model, in ipc/run.c, ipc/site.c, ipc/pair.c and
 * ipc/member_watch.c.
 */

/* Mutants. */
#define NO_HOLD_FENCE 1	  /* site_hold() publishes `busy` with a plain store */
#define NO_ABORT_CHECK 2  /* or does not read the abort word */
#define NO_ABORT_FENCE 3  /* site_fail() sets that with a plain store */
#define NO_HOLDER_WAIT 4  /* end_failed() does not look for holders */
#define NO_LATE_CHECK 5	  /* finish_work() marks a round although the site has failed */
#define NO_TICKET 6	  /* the cursor does not carry the run's ticket */
#define NO_COMPARE 7	  /* claim_round() stores the cursor without comparing */
#define NO_CLAIM_RECHECK 8 /* or tries again without is_claimable() */

#define ROUNDS 3
#define DEPTH 2
#define RUNS 2

/* Words. */
#define BUSY 0 /* for each claimer */
#define DONE 2 /* by round modulo the depth */
#define CURSOR 4
#define TICKET 5
#define FAILED_BY 6
#define WORDS 7

#define OWNER 2
#define THREADS 3

#include "memory.pml"

/* What really happened, which the threads cannot see. */
mtype = { lent, returned, taken_from_a_holder };
mtype buffer_state = lent;
byte current = 1;
bool has_run[ROUNDS], is_good[ROUNDS];

#define first_cursor(ticket) (mutant == NO_TICKET -> 0 : (ticket) * 8)
#define admitted (through + DEPTH < ROUNDS -> through + DEPTH : ROUNDS)
#define is_claimable (cursor - cursor % 8 == first_cursor(ticket) && cursor % 8 < admitted)

inline run_refresh()
{
	do
	:: d_step { through < ROUNDS && load(DONE + through % DEPTH) > through; through++ }
	:: else -> break
	od
}

inline site_release()
{
	store_buffered(BUSY + me, 0)
}

inline run_step(round)
{
	d_step {
		assert(ticket == current && round < ROUNDS && !has_run[round]);
		assert(round < DEPTH || is_good[round - DEPTH]);
		assert(buffer_state != returned);
		has_run[round] = true
	};
	d_step {
		assert(buffer_state != returned);
		is_good[round] = buffer_state == lent
	}
}

inline finish_work(round)
{
	if
	:: !load(FAILED_BY) || mutant == NO_LATE_CHECK -> store(DONE + round % DEPTH, round + 1)
	:: else
	fi;
	site_release()
}

inline claim_round()
{
	cursor = load(CURSOR);
	if
	:: is_claimable ->
		store_unless(NO_HOLD_FENCE, BUSY + me, 1); /* site_hold() */
		if
		:: load(FAILED_BY) && mutant != NO_ABORT_CHECK -> site_release()
		:: else ->
			do
			:: d_step {
					drained && (memory[CURSOR] == cursor || mutant == NO_COMPARE);
					memory[CURSOR] = cursor + 1
				};
				run_step(cursor % 8);
				finish_work(cursor % 8);
				break
			:: d_step { drained && memory[CURSOR] != cursor; cursor = memory[CURSOR] };
				if
				:: is_claimable || mutant == NO_CLAIM_RECHECK
				:: true -> site_release(); break /* or it has had CLAIM_TRIES */
				fi
			od
		fi
	:: else
	fi;
	cursor = 0
}

/* Whoever ends a run starts its heir here, with run_board_reset(). */
inline pair_run_finish()
{
	if
	:: d_step {
			drained && memory[TICKET] == ticket;
			assert(is_good[0] && is_good[1] && is_good[2]);
			memory[TICKET] = 0;
			current++;
			has_run[0] = 0; has_run[1] = 0; has_run[2] = 0;
			is_good[0] = 0; is_good[1] = 0; is_good[2] = 0
		};
		if
		:: current <= RUNS ->
			store_buffered(DONE, 0);
			store_buffered(DONE + 1, 0);
			store_buffered(CURSOR, first_cursor(current));
			store(TICKET, current)
		:: else
		fi
	:: drained && memory[TICKET] != ticket
	fi
}

/* It waits for a change where the code polls, so that a run that cannot end is a deadlock. */
#define has_news (load(TICKET) != ticket || load(FAILED_BY) ||                             \
		  load(DONE + through % DEPTH) > through || load(CURSOR) % 8 < admitted)

proctype claimer(byte me)
{
	byte ticket, through, cursor;

	do
	:: current > RUNS || load(FAILED_BY) -> break
	:: d_step { load(TICKET) && load(TICKET) != ticket; ticket = load(TICKET); through = 0 }
	:: ticket && load(TICKET) == ticket && !load(FAILED_BY) && has_news ->
		run_refresh();
		if
		:: through == ROUNDS -> pair_run_finish()
		:: else -> claim_round()
		fi
	od;
	atomic { ticket = 0; through = 0 }
}

/* site_fail() and end_failed(), with site_find_holder(). */
proctype owner(byte me)
{
	if
	:: true -> goto end_without_abort
	:: store_unless(NO_ABORT_FENCE, FAILED_BY, 1)
	fi;
	if
	:: !load(BUSY) || mutant == NO_HOLDER_WAIT ->
		if
		:: !load(BUSY + 1) || mutant == NO_HOLDER_WAIT -> buffer_state = returned
		:: else -> buffer_state = taken_from_a_holder
		fi
	:: else -> buffer_state = taken_from_a_holder /* after HOLDER_NS */
	fi;
end_without_abort:
	false
}

init
{
	atomic {
		start_memory();
		memory[TICKET] = 1;
		memory[CURSOR] = first_cursor(1);
		run claimer(0);
		run claimer(1);
		run owner(OWNER)
	}
}
