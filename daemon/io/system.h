/* Descriptors, shared mappings, and the wording of the system's errors. */
#pragma once

#include "base/fault.h"

/* Closes `*fd` unless it is negative, and makes it so. */
void descriptor_close(int *fd);
uint64_t descriptor_limit(void);
void descriptor_limit_raise(void);
/* How many may be open, the daemon's own among them, before jobs are refused more. */
uint64_t descriptors_for_jobs(void);
/* Zero if the daemon can keep this new descriptor for a job and still hand over; else -EMFILE. */
int descriptor_afford(int fd);

/* Maps the file for reading and writing, touching none of it. */
int shared_map(int fd, uint64_t bytes, void **memory);

/* "the daemon cannot ACTION: reason", with the cure if a limit is the reason. Returns `code`. */
int system_fault(struct fault *fault, int code, const char *action);
