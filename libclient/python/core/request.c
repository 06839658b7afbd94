/* A request that any number of threads may wait for, any number of times. */
#include "libclient/python/core/core.h"

#include <pthread.h>
#include <unistd.h>

struct request {
	PyObject_HEAD struct communicator *communicator;
	PyObject *owner; /* of the buffers; let go once the request is known to have ended */
	rail_received received;

	pthread_mutex_t lock; /* held, without the GIL, by the thread that is in librail's wait */
	rail_request *handle;
	bool untimed;	    /* until somebody waits for it without a limit */
	_Atomic int result; /* as rail_test()'s */
	char *failure;
	_Atomic unsigned pins; /* posts that name the handle, which no wait may free meanwhile */
};

/* Without the GIL. */
static void wait_once(struct request *self, uint64_t timeout_ns)
{
	int r = self->result ? 0 : rail_wait_for(self->handle, timeout_ns);

	if (r < 0)
		self->failure = strdup(rail_last_error());
	if (r)
		self->result = r;
}

/* With the lock. */
static void start_timeout(struct request *self)
{
	if (self->untimed && !self->result) {
		rail_request_set_timeout(self->handle, 0);
		self->untimed = false;
	}
}

static bool is_forked(const struct request *self)
{
	return rail_client_check(self->communicator->client->handle) == RAIL_ERR_FORKED;
}

static PyObject *raise_failure(const struct request *self)
{
	return raise_error(self->result, self->failure ? self->failure : "out of memory");
}

/* Without the GIL. False if the deadline has passed, or a post has pinned the request. */
static bool take_turn(struct request *self, uint64_t deadline_ns)
{
	struct timespec deadline = clock_timespec(deadline_ns);

	if (pthread_mutex_clocklock(&self->lock, CLOCK_MONOTONIC, &deadline) != 0)
		return false;
	if (!self->pins)
		return true;
	pthread_mutex_unlock(&self->lock);
	if (clock_now_ns() < deadline_ns)
		usleep(POSTER_POLL_US);
	return false;
}

/* Negative if this is a child of fork, where the holder of the lock or of a pin may be gone. */
static int wait_in_turn(struct request *self, uint64_t timeout_ns, bool to_the_end)
{
	uint64_t deadline_ns = clock_now_ns() + timeout_ns;
	PyThreadState *thread = PyEval_SaveThread();
	int r = 0;

	if (take_turn(self, deadline_ns)) {
		if (to_the_end)
			start_timeout(self);
		wait_once(self, deadline_ns - MIN(clock_now_ns(), deadline_ns));
		pthread_mutex_unlock(&self->lock);
	} else if (is_forked(self)) {
		r = RAIL_ERR_FORKED;
	}
	take_gil(thread);
	return r;
}

PyObject *request_post(struct communicator *communicator, PyObject *owner, rail_options options,
		       request_start *start, const void *context)
{
	struct request *self = object_new(TYPE_REQUEST);
	PyThreadState *thread;
	int r;

	if (!self)
		return NULL;
	options.received = &self->received;
	self->untimed = options.timeout_ns == RAIL_NO_TIMEOUT;
	thread = PyEval_SaveThread();
	r = start(context, &options, &self->handle);
	if (r >= 0 && options.wait_ns)
		wait_once(self, 0);
	take_gil(thread);
	if (r < 0) {
		object_free(self);
		return raise_last(r);
	}
	pthread_mutex_init(&self->lock, NULL);
	self->communicator = (struct communicator *)Py_NewRef((PyObject *)communicator);
	self->owner = Py_NewRef(owner);
	return (PyObject *)self;
}

static struct request *request_at(PyObject *requests, Py_ssize_t index)
{
	return (struct request *)PyTuple_GetItem(requests, index);
}

/*
 * Of a pinned request, once the wait that may be under way has ended its slice. NULL if it has been
 * collected. Its timeout starts, because that of an operation which waits on it does not run.
 */
static rail_request *pinned_handle(struct request *self)
{
	PyThreadState *thread = PyEval_SaveThread();

	pthread_mutex_lock(&self->lock);
	start_timeout(self);
	pthread_mutex_unlock(&self->lock);
	take_gil(thread);
	return self->result ? NULL : self->handle;
}

/* librail no longer knows of a failure that has been collected, so it is passed on here. */
static bool gather_handles(rail_comm *comm, PyObject *after, rail_request **handles)
{
	for (Py_ssize_t i = 0; i < PyTuple_Size(after); i++) {
		struct request *awaited = request_at(after, i);

		if (is_forked(awaited)) {
			raise_last(RAIL_ERR_FORKED);
			return false;
		}
		handles[i] = pinned_handle(awaited);
		if (awaited->result < 0) {
			rail_comm_abort(comm);
			raise_failure(awaited);
			return false;
		}
	}
	return true;
}

PyObject *request_post_after(struct communicator *communicator, PyObject *owner, PyObject *after,
			     rail_options options, request_start *start, const void *context)
{
	Py_ssize_t count = PyTuple_Size(after);
	rail_comm *comm = communicator->handle; /* a close clears it, and then waits for posters */
	PyObject *request = NULL;
	rail_request **handles;

	for (Py_ssize_t i = 0; i < count; i++)
		if (!object_is(PyTuple_GetItem(after, i), TYPE_REQUEST))
			return PyErr_Format(PyExc_TypeError, "after[%zd] is not a request", i);
	handles = (rail_request **)PyMem_Calloc((size_t)count, sizeof(rail_request *));
	if (!handles)
		return PyErr_NoMemory();
	options.after = handles;
	options.after_count = (size_t)count;
	options.wait_ns = 0; /* or the pins would last as long */
	for (Py_ssize_t i = 0; i < count; i++)
		request_at(after, i)->pins++;
	if (gather_handles(comm, after, handles))
		request = request_post(communicator, owner, options, start, context);
	for (Py_ssize_t i = 0; i < count; i++)
		request_at(after, i)->pins--;
	PyMem_Free((void *)handles);
	return request;
}

static PyObject *request_wait(PyObject *object, PyObject *seconds)
{
	struct request *self = (struct request *)object;
	uint64_t left_ns, deadline_ns = 0;
	unsigned era = wait_era;

	if (!convert_seconds(seconds, &left_ns))
		return NULL;
	if (!self->result)
		deadline_ns = clock_after(clock_now_ns(), left_ns);
	while (!self->result && left_ns) {
		int r = wait_in_turn(self, MIN(left_ns, SLICE_NS), seconds == Py_None);

		stay_if_abandoned(era);
		if (r < 0)
			return raise_last(r);
		if (!self->result && PyErr_CheckSignals() < 0)
			return NULL;
		left_ns = deadline_ns - MIN(clock_now_ns(), deadline_ns);
	}
	if (!self->result)
		Py_RETURN_FALSE;
	Py_CLEAR(self->owner);
	if (self->result < 0)
		return raise_failure(self);
	Py_RETURN_TRUE;
}

static PyObject *request_source(PyObject *self, UNUSED PyObject *none)
{
	return PyLong_FromLong(((struct request *)self)->received.source);
}

/* The buffers are about to go, and only an abort stops one operation early. */
static void request_dealloc(struct request *self)
{
	if (!self->result)
		wait_in_turn(self, 0, false);
	if (!self->result && self->communicator->handle)
		rail_comm_abort(self->communicator->handle);
	while (!self->result && wait_in_turn(self, SLICE_NS, false) == 0)
		continue;
	free(self->failure);
	Py_XDECREF(self->owner);
	Py_DECREF(self->communicator);
	object_free(self);
}

static PyMethodDef methods[] = {
	{ "source", request_source, METH_NOARGS, NULL },
	{ "wait", request_wait, METH_O, NULL },
	{ 0 },
};

PyType_Spec request_spec = {
	.name = "railyard._core.Request",
	.basicsize = sizeof(struct request),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = (PyType_Slot[]){ SLOT(tp_dealloc, request_dealloc),
				  SLOT(tp_methods, methods),
				  { 0 } },
};
