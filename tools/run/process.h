/* Starts children, and finds and ends everything below this process, which is a subreaper. */
#pragma once

#include <sched.h>
#include <sys/types.h>

#include "base/fault.h"

struct process_spec {
	char *const *argv;     /* argv[0] is looked up on PATH */
	const cpu_set_t *cpus; /* NULL for the parent's */
	pid_t group;	       /* zero for a new one */
	bool has_input;	       /* otherwise standard input is /dev/null */
	int output;	       /* takes standard output and error; -1 for the parent's */
};

/* Returns the pid once the program is running. It is killed if this process dies. */
pid_t process_start(const struct process_spec *spec, struct fault *fault);

/* "exited with status 3" or "died of signal 11 (SIGSEGV)". */
void process_describe_end(struct fault *fault, int wait_status);
/* As a shell reports it. */
int process_exit_status(int wait_status);

/* Signals every descendant, except `spared` and theirs. Returns how many there were. */
size_t process_signal_descendants(int signal, const pid_t *spared, size_t spared_count);
/* Kills and reaps every descendant. */
void process_kill_descendants(void);
