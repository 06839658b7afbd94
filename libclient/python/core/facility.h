/*
 * What domains, expert exchanges and graphs have in common: each lives on a communicator, and its
 * calls block inside librail. Each may be closed at any time, by another thread or by a signal
 * handler that interrupts such a call. So closing never waits: the last call to return finishes it.
 */
#pragma once

#include "libclient/python/core/core.h"

struct facility {
	PyObject_HEAD struct communicator *communicator;
	struct list node; /* among the communicator's, until the handle is destroyed */
	void *handle;
	int (*destroy)(void *handle);
	void (*interrupt)(
		void *handle); /* if set, hurries the calls that closing finds under way */
	PyObject *kept;	       /* a dict of what must outlive the handle */
	unsigned calls;	       /* under way */
	bool is_closed;
};

/* Runs without the GIL, and returns as librail does. */
typedef int facility_work(struct facility *facility, void *context);

/* `create` sets the handle. */
PyObject *facility_open(enum core_type type, PyObject *communicator, facility_work *create,
			int (*destroy)(void *handle), void *context);
/* Negative with an exception set. A signal handler that raises aborts the communicator. */
int facility_call(struct facility *self, facility_work *work, void *context);
PyObject *facility_close(PyObject *self, PyObject *none);
void facility_dealloc(struct facility *self);

/* Reads exactly `count` integers of 64 bits without sign. Negative with an exception set. */
int read_numbers(PyObject *arguments, uint64_t *numbers, Py_ssize_t count);

/* Saturates, so that librail refuses what would otherwise wrap into range. */
static inline uint32_t narrow(uint64_t number)
{
	return (uint32_t)MIN(number, UINT32_MAX);
}

static inline void *as_address(uint64_t number)
{
	return (void *)(uintptr_t)number; /* NOLINT(performance-no-int-to-ptr) */
}
