/* A library that stands before libc in the process under test, and fails the calls that it is told
 * to. */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"
#include "base/util.h"

/* The path of a file that holds a struct shortage. It is read as a program starts. */
#define SHORTAGE_VARIABLE "FAILING_SHORTAGE"
/* A shortage that persists ends after this long, so that what only waits for it can be told from
 * what hangs. */
#define SHORTAGE_NS (200 * NS_PER_MS)

enum call_kind {
	ALLOCATIONS,
	SYSTEM_CALLS,
	CALL_KINDS,
};

struct shortage_terms {
	enum call_kind kind;
	uint64_t first; /* the call to fail, from 1; zero for none */
	bool persists;
	bool by_place; /* count only calls from a new place in the code, or a new depth of the stack
			*/
};

struct leavings {
	int64_t blocks, descriptors;
};

/* Shared by the test, the process under test, and what that runs. */
struct shortage {
	struct shortage_terms terms;
	_Atomic bool is_on; /* otherwise calls are neither counted nor failed */
	_Atomic uint64_t calls;
	_Atomic uint64_t began_ns; /* zero until a call has failed */
	_Atomic int pid;	   /* whose exit to record */
	struct leavings at_exit;
};

/* For a process that was forked with the library in it. */
__attribute__((visibility("default"))) void shim_attach(struct shortage *shortage);
