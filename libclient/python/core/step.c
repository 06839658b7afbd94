/* Posting operations, and queueing them on a CUDA stream. */
#include "libclient/python/core/core.h"

const char *const kind_names[KINDS] = {
	"SEND",		  "RECV",   "ALLREDUCE", "REDUCE",     "BROADCAST", "ALLGATHER",
	"REDUCE_SCATTER", "GATHER", "SCATTER",	 "ALLGATHERV", "ALLTOALLV", "BARRIER",
};

struct step {
	rail_comm *comm;
	int kind, type, op, peer; /* the peer is also the root */
	void *send, *recv;
	unsigned long long count, tag;
	void *scalar;
	int scalar_is_on_device;
	uint64_t *counts; /* by rank: those received, then for an all-to-all those sent */
};

struct steps {
	struct step *each;
	Py_ssize_t count;
};

static int start_step(const void *context, const rail_options *options, rail_request **request)
{
	const struct step *s = context;

	switch (s->kind) {
	case SEND:
		return rail_send(s->comm, s->send, s->count, s->type, s->peer, s->tag, options,
				 request);
	case RECV:
		return rail_recv(s->comm, s->recv, s->count, s->type, s->peer, s->tag, options,
				 request);
	case ALLREDUCE:
		return rail_allreduce(s->comm, s->send, s->recv, s->count, s->type, s->op, options,
				      request);
	case REDUCE:
		return rail_reduce(s->comm, s->send, s->recv, s->count, s->type, s->op, s->peer,
				   options, request);
	case BROADCAST:
		return rail_broadcast(s->comm, s->send, s->recv, s->count, s->type, s->peer,
				      options, request);
	case ALLGATHER:
		return rail_allgather(s->comm, s->send, s->recv, s->count, s->type, options,
				      request);
	case REDUCE_SCATTER:
		return rail_reduce_scatter(s->comm, s->send, s->recv, s->count, s->type, s->op,
					   options, request);
	case GATHER:
		return rail_gather(s->comm, s->send, s->recv, s->count, s->type, s->peer, options,
				   request);
	case SCATTER:
		return rail_scatter(s->comm, s->send, s->recv, s->count, s->type, s->peer, options,
				    request);
	case ALLGATHERV:
		return rail_allgatherv(s->comm, s->send, s->recv, s->counts, NULL, s->type, options,
				       request);
	case ALLTOALLV:
		return rail_alltoallv(s->comm, s->send, s->counts + rail_comm_size(s->comm), NULL,
				      s->recv, s->counts, NULL, s->type, options, request);
	default:
		return rail_barrier(s->comm, options, request);
	}
}

static int read_counts(struct step *step, PyObject *list)
{
	Py_ssize_t sides = step->kind == ALLTOALLV ? 2 : step->kind == ALLGATHERV;
	Py_ssize_t length = sides * rail_comm_size(step->comm);

	if (length <= 0)
		return 0;
	if (!PyList_Check(list) || PyList_Size(list) != length) {
		PyErr_Format(PyExc_ValueError, "expected a list of %zd counts", length);
		return -1;
	}
	step->counts = PyMem_Calloc((size_t)length, sizeof(*step->counts));
	if (!step->counts) {
		PyErr_NoMemory();
		return -1;
	}
	for (Py_ssize_t i = 0; i < length && !PyErr_Occurred(); i++)
		step->counts[i] = PyLong_AsUnsignedLongLong(PyList_GetItem(list, i));
	return PyErr_Occurred() ? -1 : 0;
}

static int convert_address(PyObject *number, void *address)
{
	*(void **)address = PyLong_AsVoidPtr(number);
	return !PyErr_Occurred();
}

/* From the tuple that _core.pyi calls a Step. The caller frees the counts, after a failure too. */
static int read_step(struct communicator *self, PyObject *fields, struct step *step)
{
	PyObject *counts;

	if (!PyTuple_Check(fields)) {
		PyErr_SetString(PyExc_TypeError, "a step is a tuple");
		return -1;
	}
	if (!PyArg_ParseTuple(fields, "iO&O&KiiiKO&O|p", &step->kind, convert_address, &step->send,
			      convert_address, &step->recv, &step->count, &step->type, &step->op,
			      &step->peer, &step->tag, convert_address, &step->scalar, &counts,
			      &step->scalar_is_on_device))
		return -1;
	if (step->kind < 0 || step->kind >= KINDS) {
		raise_error(RAIL_ERR_ARGUMENT, "the kind of operation is unknown");
		return -1;
	}
	if (!self->handle) {
		raise_closed();
		return -1;
	}
	step->comm = self->handle;
	return read_counts(step, counts);
}

PyObject *communicator_post(PyObject *object, PyObject *arguments)
{
	struct communicator *self = (struct communicator *)object;
	rail_options options = { .size = sizeof(options) };
	PyObject *owner, *counts, *timeout, *after = NULL, *request = NULL;
	struct step step = { 0 };
	int will_wait;

	if (!PyArg_ParseTuple(arguments, "OpOiO&O&KiiiKO&O|O!", &owner, &will_wait, &timeout,
			      &step.kind, convert_address, &step.send, convert_address, &step.recv,
			      &step.count, &step.type, &step.op, &step.peer, &step.tag,
			      convert_address, &options.scalar, &counts, &PyTuple_Type, &after) ||
	    (timeout != Py_None && !convert_seconds(timeout, &options.timeout_ns)))
		return NULL;
	if (step.kind < 0 || step.kind >= KINDS)
		return raise_error(RAIL_ERR_ARGUMENT, "the kind of operation is unknown");
	if (!self->handle)
		return raise_closed();
	step.comm = self->handle;
	options.wait_ns = will_wait ? SLICE_NS : 0;
	self->posters++;
	if (read_counts(&step, counts) == 0)
		request =
			after && PyTuple_Size(after)
				? request_post_after(self, owner, after, options, start_step, &step)
				: request_post(self, owner, options, start_step, &step);
	self->posters--;
	PyMem_Free(step.counts);
	return request;
}

static int queue_step(const struct step *step, rail_options options, rail_request **request)
{
	options.scalar = step->scalar;
	if (step->scalar_is_on_device)
		options.flags |= RAIL_SCALAR_ON_DEVICE;
	if (step->kind == ALLREDUCE || step->kind == REDUCE || step->kind == BROADCAST)
		options.flags |= RAIL_IN_SLICES;
	return start_step(step, &options, request);
}

static int queue_steps(const void *context, const rail_options *options, rail_request **request)
{
	const struct steps *steps = context;

	if (steps->count == 1)
		return queue_step(steps->each, *options, request);
	/* The end reports any refusal, and then has queued none of them. */
	rail_group_begin();
	for (Py_ssize_t i = 0; i < steps->count; i++)
		queue_step(&steps->each[i], *options, NULL);
	return rail_group_end(request);
}

static PyObject *queue_untracked(const struct steps *steps, const rail_options *options)
{
	PyThreadState *thread = PyEval_SaveThread();
	int r = queue_steps(steps, options, NULL);

	take_gil(thread);
	return r < 0 ? raise_last(r) : Py_NewRef(Py_None);
}

PyObject *communicator_queue(PyObject *object, PyObject *arguments)
{
	struct communicator *self = (struct communicator *)object;
	rail_options options = { .size = sizeof(options), .flags = RAIL_ON_STREAM };
	PyObject *list, *timeout, *result = NULL;
	struct steps steps;
	int is_tracked, r = 0;

	if (!PyArg_ParseTuple(arguments, "O&pOO!", convert_address, &options.stream, &is_tracked,
			      &timeout, &PyList_Type, &list) ||
	    (timeout != Py_None && !convert_seconds(timeout, &options.timeout_ns)))
		return NULL;
	steps.count = PyList_Size(list);
	steps.each = PyMem_Calloc((size_t)steps.count + 1, sizeof(*steps.each));
	if (!steps.each)
		return PyErr_NoMemory();
	self->posters++;
	for (Py_ssize_t i = 0; i < steps.count && r == 0; i++) {
		PyObject *fields = PyList_GetItem(list, i);

		r = fields ? read_step(self, fields, &steps.each[i]) : -1;
	}
	if (r == 0)
		result = is_tracked ? request_post(self, Py_None, options, queue_steps, &steps)
				    : queue_untracked(&steps, &options);
	self->posters--;
	for (Py_ssize_t i = 0; i < steps.count; i++)
		PyMem_Free(steps.each[i].counts);
	PyMem_Free(steps.each);
	return result;
}
