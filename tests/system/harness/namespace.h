/* Namespaces and users of the test's own making. */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <sys/types.h>

#define UNPRIVILEGED_UID 65534

/* Enters a new user namespace as `inner`, with the others in `flags`. Returns zero or -errno. */
int namespaces_enter(int flags, uid_t inner);
/* Moves the test process, for good, into new mount and network namespaces, where host names are
 * never looked up beyond /etc/hosts. Skips the case where that is forbidden. */
void namespaces_isolate_test(void);
/* Moves the isolated test process to a new network with just loopback; returns its descriptor. */
int network_new(void);
void network_enter(int network);
/* Runs ip(8) with these space-separated arguments. Skips the case if it fails. */
void network_configure(const char *arguments);
/* The same with tc(8). */
void network_shape(const char *arguments);

/* For root. Returns zero or -errno. */
int user_become(uid_t uid);
/* Whether `attempt` returns zero in a child process. */
bool works_in_child(int (*attempt)(void));
