/* Joining and leaving. */
#include "libclient/python/core/core.h"

#include <unistd.h>

static bool is_still_wanted(PyObject *watcher)
{
	PyObject *result;

	if (PyErr_CheckSignals() < 0)
		return false;
	result = watcher ? PyObject_CallNoArgs(watcher) : Py_NewRef(Py_None);
	Py_XDECREF(result);
	return result != NULL;
}

/* A signal handler or a watcher that raises gives the join up. */
static int await_join(rail_join *join, PyObject *watcher, rail_comm **comm)
{
	for (;;) {
		PyThreadState *thread = PyEval_SaveThread();
		int r = rail_join_wait_for(join, SLICE_NS, comm);

		take_gil(thread);
		if (r < 0)
			raise_last(r);
		if (r)
			return r;
		if (!is_still_wanted(watcher)) {
			thread = PyEval_SaveThread();
			rail_join_cancel(join);
			take_gil(thread);
			return -1;
		}
	}
}

static struct communicator *communicator_new(struct client *client)
{
	struct communicator *self = object_new(TYPE_COMMUNICATOR);

	if (self) {
		self->client = (struct client *)Py_NewRef((PyObject *)client);
		list_init(&self->facilities);
	}
	return self;
}

PyObject *communicator_join(PyObject *client, PyObject *arguments)
{
	rail_comm_options options = { .size = sizeof(options) };
	struct communicator *self;
	PyObject *watcher = NULL;
	Py_ssize_t id_bytes;
	int rank, size, r;
	rail_join *join;
	const char *id;

	if (!PyArg_ParseTuple(arguments, "y#iisO&|O", &id, &id_bytes, &rank, &size, &options.name,
			      convert_seconds, &options.timeout_ns, &watcher))
		return NULL;
	if (id_bytes != sizeof(rail_id))
		return raise_error(RAIL_ERR_ARGUMENT,
				   "an id is the 128 bytes that create_id() gave");
	self = communicator_new((struct client *)client);
	if (!self)
		return NULL;
	r = rail_comm_join_begin(self->client->handle, (const rail_id *)id, rank, size, &options,
				 &join);
	if (r < 0)
		raise_last(r);
	if (r < 0 || await_join(join, watcher, &self->handle) < 0)
		Py_CLEAR(self);
	return (PyObject *)self;
}

PyObject *communicator_join_environment(PyObject *client, PyObject *arguments)
{
	rail_comm_options options = { .size = sizeof(options) };
	struct communicator *self;
	PyThreadState *thread;
	PyObject *timeout;
	int r;

	if (!PyArg_ParseTuple(arguments, "sO", &options.name, &timeout) ||
	    (timeout != Py_None && !convert_seconds(timeout, &options.timeout_ns)))
		return NULL;
	self = communicator_new((struct client *)client);
	if (!self)
		return NULL;
	thread = PyEval_SaveThread();
	r = rail_comm_join_env(self->client->handle, &options, &self->handle);
	take_gil(thread);
	if (r < 0) {
		raise_last(r);
		Py_CLEAR(self);
	}
	return (PyObject *)self;
}

PyObject *raise_closed(void)
{
	return raise_error(RAIL_ERR_ABORTED, "the group has been destroyed or aborted");
}

/* The caller frees it. NULL with an exception set. */
static int *read_ranks(PyObject *list)
{
	int *ranks = PyMem_Calloc((size_t)PyList_Size(list) + 1, sizeof(*ranks));

	if (!ranks)
		return (int *)PyErr_NoMemory();
	for (Py_ssize_t i = 0; i < PyList_Size(list); i++) {
		if (!PyArg_Parse(PyList_GetItem(list, i), "i", &ranks[i])) {
			PyMem_Free(ranks);
			return NULL;
		}
	}
	return ranks;
}

static PyObject *communicator_shrink(PyObject *object, PyObject *arguments)
{
	struct communicator *parent = (struct communicator *)object, *self;
	rail_comm_options options = { .size = sizeof(options) };
	int aborts, *excluded, r;
	rail_join *join;
	PyObject *list;

	if (!PyArg_ParseTuple(arguments, "O!pO&", &PyList_Type, &list, &aborts, convert_seconds,
			      &options.timeout_ns) ||
	    !(excluded = read_ranks(list)))
		return NULL;
	self = parent->handle ? communicator_new(parent->client) : (void *)raise_closed();
	if (!self) {
		PyMem_Free(excluded);
		return NULL;
	}
	r = rail_comm_shrink_begin(parent->handle, excluded, (int)PyList_Size(list), 0, &options,
				   &join);
	PyMem_Free(excluded);
	if (r < 0)
		raise_last(r);
	if (aborts && r != RAIL_ERR_ARGUMENT)
		rail_comm_abort(parent->handle);
	if (r < 0 || await_join(join, NULL, &self->handle) < 0)
		Py_CLEAR(self);
	return (PyObject *)self;
}

static PyObject *communicator_set_timeout(PyObject *object, PyObject *seconds)
{
	struct communicator *self = (struct communicator *)object;
	uint64_t timeout_ns;
	int r;

	if (!convert_seconds(seconds, &timeout_ns))
		return NULL;
	if (!self->handle)
		return raise_closed();
	r = rail_comm_set_timeout(self->handle, timeout_ns);
	return r < 0 ? raise_last(r) : Py_NewRef(Py_None);
}

static PyObject *communicator_check(PyObject *object, UNUSED PyObject *none)
{
	struct communicator *self = (struct communicator *)object;
	int r;

	if (!self->handle)
		return raise_closed();
	r = rail_comm_check(self->handle);
	return r < 0 ? raise_last(r) : Py_NewRef(Py_None);
}

static PyObject *communicator_abort(PyObject *object, UNUSED PyObject *none)
{
	struct communicator *self = (struct communicator *)object;

	if (self->handle)
		rail_comm_abort(self->handle);
	Py_RETURN_NONE;
}

static PyObject *communicator_position(PyObject *object, UNUSED PyObject *none)
{
	const rail_comm *handle = ((struct communicator *)object)->handle;

	return handle ? Py_BuildValue("(ii)", rail_comm_rank(handle), rail_comm_size(handle))
		      : raise_closed();
}

static void finish_leaving(struct communicator *self, bool is_interruptible)
{
	rail_comm *handle = self->leaving;
	PyThreadState *thread;

	if (!handle || self->holders)
		return;
	self->holders++;
	facilities_destroy(self, is_interruptible);
	/* Meanwhile another thread may have begun to destroy one of them. */
	if (--self->holders)
		return;
	self->leaving = NULL;
	thread = PyEval_SaveThread();
	rail_comm_abandon(handle);
	take_gil(thread);
}

void communicator_hold(struct communicator *self)
{
	self->holders++;
}

void communicator_release(struct communicator *self)
{
	self->holders--;
	finish_leaving(self, false);
}

static void leave(struct communicator *self, bool is_interruptible)
{
	rail_comm *handle = self->handle;
	PyThreadState *thread;

	self->handle = NULL;
	/* A post lasts one slice at most. In a child of fork its thread is gone. */
	while (self->posters && handle && rail_comm_size(handle) > 0) {
		thread = PyEval_SaveThread();
		usleep(POSTER_POLL_US);
		take_gil(thread);
	}
	if (!handle)
		return;
	self->leaving = handle;
	facilities_interrupt(self);
	finish_leaving(self, is_interruptible);
}

static PyObject *communicator_close(PyObject *self, UNUSED PyObject *none)
{
	leave((struct communicator *)self, true);
	return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static void communicator_dealloc(struct communicator *self)
{
	leave(self, false);
	Py_DECREF(self->client);
	object_free(self);
}

static PyMethodDef methods[] = {
	{ "abort", communicator_abort, METH_NOARGS, NULL },
	{ "check", communicator_check, METH_NOARGS, NULL },
	{ "close", communicator_close, METH_NOARGS, NULL },
	{ "open_domain", communicator_open_domain, METH_VARARGS, NULL },
	{ "open_exchange", communicator_open_exchange, METH_VARARGS, NULL },
	{ "open_graph", communicator_open_graph, METH_VARARGS, NULL },
	{ "position", communicator_position, METH_NOARGS, NULL },
	{ "post", communicator_post, METH_VARARGS, NULL },
	{ "queue", communicator_queue, METH_VARARGS, NULL },
	{ "set_timeout", communicator_set_timeout, METH_O, NULL },
	{ "shrink", communicator_shrink, METH_VARARGS, NULL },
	{ 0 },
};

PyType_Spec communicator_spec = {
	.name = "railyard._core.Communicator",
	.basicsize = sizeof(struct communicator),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = (PyType_Slot[]){ SLOT(tp_dealloc, communicator_dealloc),
				  SLOT(tp_methods, methods),
				  { 0 } },
};
