/* graph.h's calls. Python runs the compute nodes itself, so librail never calls back into it. */
#include <railyard/graph.h>

#include "libclient/python/core/facility.h"

struct opening {
	rail_comm *comm;
	rail_graph_options options;
};

struct question {
	int node, other;
	uint64_t timeout_ns;
	const char *reason;
	char *text;
};

static void interrupt(void *graph)
{
	if (!rail_graph_wait(graph, RAIL_GRAPH_ALL, 0))
		rail_graph_fail(graph, RAIL_GRAPH_ALL, RAIL_ERR_ABORTED,
				"it was closed in mid-launch");
}

static int create(struct facility *self, void *context)
{
	struct opening *opening = context;
	rail_graph *graph = NULL;
	int r = rail_graph_create(opening->comm, &opening->options, &graph);

	self->handle = graph;
	self->interrupt = interrupt;
	return r;
}

static int destroy(void *graph)
{
	return rail_graph_destroy(graph);
}

PyObject *communicator_open_graph(PyObject *communicator, PyObject *arguments)
{
	struct opening opening = { ((struct communicator *)communicator)->handle,
				   { .size = sizeof(rail_graph_options) } };
	int overlaps;

	if (!PyArg_ParseTuple(arguments, "sp", &opening.options.name, &overlaps))
		return NULL;
	opening.options.flags = overlaps ? 0 : RAIL_GRAPH_NO_OVERLAP;
	return facility_open(TYPE_GRAPH, communicator, create, destroy, &opening);
}

static PyObject *call(PyObject *self, facility_work *work, void *context)
{
	int r = facility_call((struct facility *)self, work, context);

	return r < 0 ? NULL : PyLong_FromLong(r);
}

static int add(struct facility *self, void *node)
{
	return rail_graph_add(self->handle, node);
}

static PyObject *add_on(PyObject *self, struct communicator *communicator, rail_node *node,
			const uint64_t *counts, size_t count_bytes)
{
	size_t ranks = (size_t)rail_comm_size(communicator->handle);
	PyObject *number;

	node->comm = communicator->handle;
	if (count_bytes && count_bytes == 2 * ranks * sizeof(*counts)) {
		node->recv_counts = counts;
		node->send_counts = counts + ranks;
	}
	communicator_hold(communicator);
	number = call(self, add, node);
	communicator_release(communicator);
	return number;
}

static PyObject *graph_add(PyObject *object, PyObject *arguments)
{
	struct facility *self = (struct facility *)object;
	unsigned long long send, recv, count, tag, scalar, stream;
	Py_ssize_t after_bytes, count_bytes, piece_bytes;
	rail_node node = { .size = sizeof(node) };
	const char *after, *counts, *pieces;
	PyObject *owner, *communicator, *number;
	int kind, type, op;

	if (!PyArg_ParseTuple(arguments, "OO!sy#iKKKiiiKKy#y#K", &owner,
			      Py_TYPE((PyObject *)self->communicator), &communicator, &node.name,
			      &after, &after_bytes, &kind, &send, &recv, &count, &type, &op,
			      &node.peer, &tag, &scalar, &counts, &count_bytes, &pieces,
			      &piece_bytes, &stream))
		return NULL;
	if (!((struct communicator *)communicator)->handle)
		return raise_closed();
	node.kind = kind;
	node.after = (const void *)after;
	node.after_count = (size_t)after_bytes / sizeof(*node.after);
	node.send = as_address(send);
	node.recv = as_address(recv);
	node.count = count;
	node.type = type;
	node.op = op;
	node.root = node.peer;
	node.tag = tag;
	node.scalar = as_address(scalar);
	node.pieces = (const void *)pieces;
	node.piece_count = (size_t)piece_bytes / sizeof(*node.pieces);
	node.stream = as_address(stream);
	number = add_on(object, (struct communicator *)communicator, &node, (const void *)counts,
			(size_t)count_bytes);
	if (number && self->kept && PyDict_SetItem(self->kept, number, owner) < 0)
		Py_CLEAR(number);
	return number;
}

static int depend(struct facility *self, void *context)
{
	struct question *question = context;

	return rail_graph_depend(self->handle, question->node, question->other);
}

static int compile(struct facility *self, UNUSED void *context)
{
	return rail_graph_compile(self->handle);
}

static int print(struct facility *self, void *context)
{
	struct question *question = context;

	return rail_graph_print(self->handle, question->node ? RAIL_GRAPH_DOT : RAIL_GRAPH_TEXT,
				question->other, &question->text);
}

static int launch(struct facility *self, UNUSED void *context)
{
	return rail_graph_launch(self->handle);
}

static int wait_for_node(struct facility *self, void *context)
{
	struct question *question = context;

	return (question->other ? rail_graph_begin_node : rail_graph_wait)(
		self->handle, question->node, MIN(question->timeout_ns, SLICE_NS));
}

static int end_node(struct facility *self, void *context)
{
	return rail_graph_end_node(self->handle, ((struct question *)context)->node);
}

static int fail(struct facility *self, void *context)
{
	struct question *question = context;

	return rail_graph_fail(self->handle, question->node, RAIL_ERR_ABORTED, question->reason);
}

static PyObject *graph_depend(PyObject *self, PyObject *arguments)
{
	struct question question = { 0 };

	return PyArg_ParseTuple(arguments, "ii", &question.node, &question.other)
		       ? call(self, depend, &question)
		       : NULL;
}

static PyObject *graph_compile(PyObject *self, UNUSED PyObject *none)
{
	return call(self, compile, NULL);
}

static PyObject *graph_print(PyObject *self, PyObject *arguments)
{
	struct question question = { 0 };
	PyObject *text = NULL;

	if (PyArg_ParseTuple(arguments, "pi", &question.node, &question.other) &&
	    facility_call((struct facility *)self, print, &question) >= 0)
		text = PyUnicode_FromString(question.text);
	free(question.text);
	return text;
}

static PyObject *graph_launch(PyObject *self, UNUSED PyObject *none)
{
	return call(self, launch, NULL);
}

static PyObject *graph_wait(PyObject *self, PyObject *arguments)
{
	struct question question = { 0 };

	return PyArg_ParseTuple(arguments, "ipO&", &question.node, &question.other, convert_seconds,
				&question.timeout_ns)
		       ? call(self, wait_for_node, &question)
		       : NULL;
}

static PyObject *graph_end_node(PyObject *self, PyObject *arguments)
{
	struct question question = { 0 };

	return PyArg_ParseTuple(arguments, "i", &question.node) ? call(self, end_node, &question)
								: NULL;
}

static PyObject *graph_fail(PyObject *self, PyObject *arguments)
{
	struct question question = { 0 };

	return PyArg_ParseTuple(arguments, "iy", &question.node, &question.reason)
		       ? call(self, fail, &question)
		       : NULL;
}

static PyMethodDef methods[] = {
	{ "add", graph_add, METH_VARARGS, NULL },
	{ "close", facility_close, METH_NOARGS, NULL },
	{ "compile", graph_compile, METH_NOARGS, NULL },
	{ "depend", graph_depend, METH_VARARGS, NULL },
	{ "end_node", graph_end_node, METH_VARARGS, NULL },
	{ "fail", graph_fail, METH_VARARGS, NULL },
	{ "launch", graph_launch, METH_NOARGS, NULL },
	{ "print", graph_print, METH_VARARGS, NULL },
	{ "wait", graph_wait, METH_VARARGS, NULL },
	{ 0 },
};

PyType_Spec graph_spec = {
	.name = "railyard._core.Graph",
	.basicsize = sizeof(struct facility),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = (PyType_Slot[]){ SLOT(tp_dealloc, facility_dealloc),
				  SLOT(tp_methods, methods),
				  { 0 } },
};
