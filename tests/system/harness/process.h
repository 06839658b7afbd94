/* The test's child processes: starting, watching, freezing, killing and measuring them. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "base/util.h"

/* Lives in memory from shared_alloc(), so that ranks may act on daemons and on each other. */
struct process {
	_Atomic pid_t pid;
	_Atomic bool doomed; /* it is meant to end badly */
	_Atomic bool frozen, ended;
	int status;
	char label[48];
};

/* Once, before cmocka takes over the signals. */
void processes_init(void);
void processes_begin_case(unsigned limit_s);
/* Kills and reaps what is left, and takes back the shared memory. */
void processes_end_case(void);

/* Zeroed memory that every process of the case sees. Test process only. */
void *shared_alloc(size_t bytes);
/* True in the child, which dies with the test. Unless doomed, it must exit with zero. */
bool process_fork(struct process *process, const char *label);
/* For one that has ended, so that its place can be used again. */
void process_forget(const struct process *process);
/* A change of uid, or a further fork, undoes the tie to the parent. */
void process_die_with_parent(void);
bool process_is_test(void);
const char *process_label(void);
/* Fails the case, from any of its processes. */
_Noreturn void process_fail(void);
/* For a process that forked while it had threads, whose blocks would look lost. */
void process_skip_leak_check(void);

/* These three return once it has happened. */
void process_kill(struct process *process);
void process_freeze(struct process *process);
void process_wait(const struct process *process);
void process_thaw(struct process *process);

/* A size from /proc/PID/status, such as "VmRSS". */
uint64_t process_bytes(pid_t pid, const char *field);
uint64_t process_cpu_ns(pid_t pid);
/* Watches for a tenth of a second. One that spins takes its share however busy the machine is. */
bool process_rests(pid_t pid);
/* Whether every thread of this process but the caller is asleep. */
bool other_threads_sleep(void);
/* Of the memfds that the process maps. */
uint64_t process_memfd_bytes(pid_t pid);
unsigned process_descriptors(pid_t pid);
/* The number of paths that match a shell pattern. */
unsigned paths_matching(const char *pattern);
/* The number after `field` in a file such as /proc/meminfo. */
uint64_t file_field(const char *path, const char *field);
/* Returns zero or -errno. */
int file_write(const char *path, const char *text);
