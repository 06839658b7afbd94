/*
 * What the measurements share. Each is a process of its own, which ends at its first failure and
 * leaves the cleaning up to the system.
 */
#pragma once

#include "base/fault.h"

/* Few repetitions and small sizes: enough to see that a measurement works. */
extern bool quick;
/* For a job: whether ranks leave all work to the daemon, and whether each has its own GPU. */
extern bool by_daemon, two_gpus;
/* Results are dropped: one rank speaks for a job. */
extern bool silent;
extern struct fault step_fault;

_Noreturn void step_fail(const char *format, ...) PRINTF_LIKE(1, 2);
/* Fails with step_fault unless `result`, which it returns, is at least zero. */
int must(int result);
/* The same for a call of librail. */
int must_rail(int result);

/* The median. It sorts the samples. */
double median(double *samples, size_t count);
double microseconds_since(uint64_t start_ns);
/* Polls a word that a GPU or another process writes. */
void await_word(const uint32_t *word, uint32_t value);

/* At most one of them is set. */
struct goal {
	double below, at_least;
};

#define NO_GOAL ((struct goal){ 0 })

/* Each prints one line for the report. The format makes the result's name. */
void report_figure(double value, const char *unit, struct goal goal, const char *format, ...)
	PRINTF_LIKE(4, 5);
/* Whether something that the design counts on holds. `note` may be NULL. */
void report_answer(bool holds, const char *note, const char *format, ...) PRINTF_LIKE(3, 4);
void report_fact(const char *text, const char *format, ...) PRINTF_LIKE(2, 3);

/* The steps. */
void describe_machine(void);
void probe_import(void);
void probe_memfd(void);
void probe_dmabuf(void);
void probe_time_slice(void);
void probe_neighbours(void);
void measure_reduce(void);
/* These are ranks of a job of two. */
void measure_allreduce(void);
void measure_sweep(void);
void measure_signals(void);
