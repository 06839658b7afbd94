/*
 * ipc/client_page.c, for threads 0 to 2 and the word SLEEPERS of each client. The includer defines
 * client_of(thread). A bell is kept as whether it is unchanged since each thread read it. No sleep
 * has a deadline.
 */

#define WAITER 1
#define HELPER 2

bool unchanged[3];
byte asleep[3]; /* in the kernel, as which class */

inline read_bell()
{
	unchanged[me] = true
}

inline forget_bell()
{
	unchanged[me] = false
}

#define ring(thread, client) unchanged[thread] = unchanged[thread] && client_of(thread) != client
#define futex_wake(thread, client, whom) \
	asleep[thread] = (client_of(thread) == client && (asleep[thread] & whom) -> 0 : asleep[thread])

inline client_page_wake(client, whom)
{
	d_step { drained; ring(0, client); ring(1, client); ring(2, client) };
	d_step {
		if
		:: load(SLEEPERS + client) ->
			futex_wake(0, client, whom);
			futex_wake(1, client, whom);
			futex_wake(2, client, whom)
		:: else
		fi
	}
}

inline begin_sleep(as)
{
	atomic { drained; memory[SLEEPERS + client_of(me)]++ };
	d_step { asleep[me] = (unchanged[me] || mutant == NO_BELL_CHECK -> as : 0); forget_bell() }
}

inline end_sleep()
{
	atomic { !asleep[me]; memory[SLEEPERS + client_of(me)]-- }
}

inline client_page_sleep(as)
{
	begin_sleep(as);
	end_sleep()
}
