/*
 * railyard._core: librail's objects as Python's. It knows nothing of torch; buffers are addresses,
 * and a request keeps their owner alive for as long as the library may touch them.
 *
 * Every wait lets go of the GIL, and takes it back between slices to run signal handlers.
 */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <railyard/rail.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/util.h"

#define SLICE_NS (100 * NS_PER_MS)
#define POSTER_POLL_US 1000

/* A type's slots are object pointers, which ISO C keeps apart from functions. */
#define SLOT(name, function)                  \
	{                                     \
		Py_##name, (void *)(function) \
	}

enum core_type {
	TYPE_CLIENT,
	TYPE_MEMORY,
	TYPE_COMMUNICATOR,
	TYPE_REQUEST,
	TYPE_DOMAIN,
	TYPE_EXCHANGE,
	TYPE_GRAPH,
	CORE_TYPES
};

struct client {
	PyObject_HEAD rail_client *handle;
};

struct communicator {
	PyObject_HEAD struct client *client;
	rail_comm *handle; /* NULL once closed */
	unsigned posters;  /* threads that are using the handle without the GIL */

	struct list facilities; /* its domains, exchanges and graphs, which end before it does */
	unsigned holders;	/* calls on those, which may last long */
	rail_comm *leaving;	/* the handle, from closing until the last holder has let go */
};

/* module.c */
void *object_new(enum core_type type);
bool object_is(PyObject *object, enum core_type type);
void object_free(void *object);
/* These raise railyard._core.Error and return NULL. The first takes the thread's last error. */
PyObject *raise_last(int code);
PyObject *raise_error(int code, const char *text);
/* For "O&": seconds as nanoseconds, of which there is at least one. None is for ever. */
int convert_seconds(PyObject *seconds, void *ns);

extern PyType_Spec client_spec, memory_spec, communicator_spec, request_spec, domain_spec,
	exchange_spec, graph_spec;

/* exit.c. A wait notes the era as it begins, and never returns in a later one. */
extern unsigned wait_era;
void take_gil(PyThreadState *thread);
void stay_if_abandoned(unsigned era);
PyObject *abandon_waits(PyObject *module, PyObject *none);

/* pool.c */
PyObject *client_serve_pool(PyObject *client, PyObject *none);

/* step.c */
enum kind {
	SEND,
	RECV,
	ALLREDUCE,
	REDUCE,
	BROADCAST,
	ALLGATHER,
	REDUCE_SCATTER,
	GATHER,
	SCATTER,
	ALLGATHERV,
	ALLTOALLV,
	BARRIER,
	KINDS
};
extern const char *const kind_names[KINDS];
PyObject *communicator_post(PyObject *communicator, PyObject *arguments);
PyObject *communicator_queue(PyObject *communicator, PyObject *arguments);

/* communicator.c */
PyObject *communicator_join(PyObject *client, PyObject *arguments);
PyObject *communicator_join_environment(PyObject *client, PyObject *arguments);
PyObject *raise_closed(void);
void communicator_hold(struct communicator *self);
void communicator_release(struct communicator *self);

/* domain.c, exchange.c, graph.c and facility.c */
PyObject *communicator_open_domain(PyObject *communicator, PyObject *arguments);
PyObject *communicator_open_exchange(PyObject *communicator, PyObject *arguments);
PyObject *communicator_open_graph(PyObject *communicator, PyObject *arguments);
void facilities_interrupt(struct communicator *communicator);
void facilities_destroy(struct communicator *communicator, bool is_interruptible);

/* request.c. Without the GIL, `start` posts with the options and yields librail's request. */
typedef int request_start(const void *context, const rail_options *options, rail_request **request);
PyObject *request_post(struct communicator *communicator, PyObject *owner, rail_options options,
		       request_start *start, const void *context);
/* The same, to start once a tuple of requests have ended. */
PyObject *request_post_after(struct communicator *communicator, PyObject *owner, PyObject *after,
			     rail_options options, request_start *start, const void *context);
