/*
 * What the one-sided operations are timed with: a domain, and a crew of threads on each rank. A
 * thread works with those of its number on other ranks, and has its own slots and part of the
 * window. Errors are the library's, and trial_run() prints them.
 */
#pragma once

#include <pthread.h>
#include <railyard/device.h>
#include <railyard/rma.h>
#include <stdatomic.h>

#include "tools/bench/one_sided/tally.h"
#include "tools/bench/report.h"

enum worker_signal {
	SIGNAL_DATA,
	SIGNAL_ANSWER,
	WORKER_SIGNALS,
};

struct worker {
	struct trial *trial;
	uint32_t index, context;
	uint32_t seat;	 /* among the threads of its context */
	uint64_t offset; /* of its part of the window */
	char *memory;	 /* that part */
	uint64_t expected[WORKER_SIGNALS];
	struct tally tally;
	struct pattern pattern;
	pthread_t thread;
	int result;
};

typedef int trial_step(struct worker *worker, uint64_t iterations);

struct trial {
	/* Set by the caller. */
	const struct settings *settings;
	struct report *report;
	rail_client *client;
	rail_comm *comm;
	uint32_t rank, ranks;
	/* Set by trial_run(). */
	bool any_wrong, saw_wrong; /* on any rank, and on this one */

	uint64_t size;	  /* of a put */
	unsigned variant; /* the kind of a barrier */

	rail_rma *rma;
	rail_window window;
	rail_dev dev; /* its size is zero unless it is armed */
	void *memory;
	struct worker *workers;
	trial_step *step;
	uint64_t iterations;
	atomic_bool has_explained;
};

/* One cycle of the settings' operation. */
int trial_run(struct trial *trial);

int put_trial(struct trial *trial);
int signal_trial(struct trial *trial);
int barrier_trial(struct trial *trial);
int moe_trial(struct trial *trial);

/* ---- For those ---- */

/* Prints the trial's first error, and passes on `result`. NULL is the library's text. */
int trial_explain(struct trial *trial, int result, const char *text);
/* Each thread gets `bytes` of the window. */
int trial_open(struct trial *trial, uint64_t bytes);
/* Once all ranks are here, every thread takes the step. */
int trial_each(struct trial *trial, trial_step *step, uint64_t iterations);
/* The same, and the time that it takes is that of the tallies' messages. */
int trial_time(struct trial *trial, trial_step *step, uint64_t iterations);
/* Takes the warm-up steps, and then empties the tallies but for their wrong values. */
int trial_warm_up(struct trial *trial, trial_step *step);
/* Calls `run` for ever more iterations, until the pressure's time or count is spent. */
int trial_press(struct trial *trial, int (*run)(void *context, uint64_t iterations), void *context);
/* That, with trial_time(). */
int trial_press_each(struct trial *trial, trial_step *step);
/* Collective. Reports a tally and empties it. */
int trial_report(struct trial *trial, const char *name, uint64_t size, struct tally *tally);
/* The same for the threads' tallies together. */
int trial_report_each(struct trial *trial, const char *name, uint64_t size);

/* Half the ranks away, which with two nodes is on the other one. */
static inline uint32_t trial_partner(const struct trial *trial)
{
	return (trial->rank + trial->ranks / 2) % trial->ranks;
}

/* Whether this rank, not its partner, begins an exchange. */
static inline bool trial_leads(const struct trial *trial)
{
	return trial->rank < trial->ranks / 2;
}

/* Calls rail_NAME() of rma.h or rail_dev_NAME() of device.h, on the thread's context. */
#define WORKER_CALL(worker, name, ...)                                                    \
	((worker)->trial->dev.size                                                        \
		 ? rail_dev_##name(&(worker)->trial->dev, (worker)->context, __VA_ARGS__) \
		 : rail_##name((worker)->trial->rma, (worker)->context, __VA_ARGS__))

/* Adds `add` to that signal of the peer's thread. */
rail_notify worker_notify(const struct worker *worker, enum worker_signal signal, uint64_t add);
/* Waits for the signal to rise by `gain`. Nothing more is on its way, so a surplus is wrong. */
int worker_await(struct worker *worker, enum worker_signal signal, uint64_t gain);
