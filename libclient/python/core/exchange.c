/*
 * moe.h's calls, on plain numbers. A routing is its address, and lasts as long as the exchange: the
 * collector runs on any thread, and only one at a time may use a rail_moe.
 */
#include <railyard/moe.h>

#include "libclient/python/core/facility.h"

#define MOST_NUMBERS 9

struct numbers {
	uint64_t in[MOST_NUMBERS];
	uint64_t out;
	rail_comm *comm;
};

static int count_most_rows(struct facility *self, void *context)
{
	((struct numbers *)context)->out = rail_moe_max_rows(self->handle);
	return 0;
}

static int check(struct facility *self, UNUSED void *context)
{
	return rail_moe_check(self->handle);
}

static int create_routing(struct facility *self, void *context)
{
	rail_moe_routing *routing = NULL;
	int r = rail_moe_routing_create(self->handle, &routing);

	((struct numbers *)context)->out = (uintptr_t)routing;
	return r;
}

static int route(UNUSED struct facility *self, void *context)
{
	const uint64_t *in = ((struct numbers *)context)->in;
	const rail_moe_route_args args = { .size = sizeof(args),
					   .tokens = narrow(in[1]),
					   .capacity = narrow(in[2]),
					   .experts = as_address(in[3]),
					   .weights = as_address(in[4]),
					   .counts = as_address(in[5]),
					   .offsets = as_address(in[6]),
					   .stream = as_address(in[7]) };

	return rail_moe_route(as_address(in[0]), &args);
}

static int dispatch(UNUSED struct facility *self, void *context)
{
	const uint64_t *in = ((struct numbers *)context)->in;
	const rail_moe_dispatch_args args = { .size = sizeof(args),
					      .format = narrow(in[1]),
					      .tokens = as_address(in[2]),
					      .token_scales = as_address(in[3]),
					      .rows = as_address(in[4]),
					      .row_scales = as_address(in[5]),
					      .row_weights = as_address(in[6]),
					      .row_origins = as_address(in[7]),
					      .stream = as_address(in[8]) };

	return rail_moe_dispatch(as_address(in[0]), &args);
}

static int combine(UNUSED struct facility *self, void *context)
{
	const uint64_t *in = ((struct numbers *)context)->in;
	const rail_moe_combine_args args = { .size = sizeof(args),
					     .flags = narrow(in[1]),
					     .rows = as_address(in[2]),
					     .tokens = as_address(in[3]),
					     .row_values = as_address(in[4]),
					     .choice_values = as_address(in[5]),
					     .stream = as_address(in[6]) };

	return rail_moe_combine(as_address(in[0]), &args);
}

static PyObject *call_alone(PyObject *object, PyObject *arguments, Py_ssize_t count,
			    facility_work *work)
{
	struct facility *self = (struct facility *)object;
	struct numbers numbers = { 0 };

	if (read_numbers(arguments, numbers.in, count) < 0)
		return NULL;
	if (self->calls && !self->is_closed)
		return raise_error(-EBUSY, "another call on this exchange is under way; "
					   "give each thread its own");
	if (facility_call(self, work, &numbers) < 0)
		return NULL;
	return PyLong_FromUnsignedLongLong(numbers.out);
}

static PyObject *exchange_max_rows(PyObject *self, PyObject *arguments)
{
	return call_alone(self, arguments, 0, count_most_rows);
}

static PyObject *exchange_check(PyObject *self, PyObject *arguments)
{
	return call_alone(self, arguments, 0, check);
}

static PyObject *exchange_create_routing(PyObject *self, PyObject *arguments)
{
	return call_alone(self, arguments, 0, create_routing);
}

static PyObject *exchange_route(PyObject *self, PyObject *arguments)
{
	return call_alone(self, arguments, 8, route);
}

static PyObject *exchange_dispatch(PyObject *self, PyObject *arguments)
{
	return call_alone(self, arguments, 9, dispatch);
}

static PyObject *exchange_combine(PyObject *self, PyObject *arguments)
{
	return call_alone(self, arguments, 7, combine);
}

static int create_exchange(struct facility *self, void *context)
{
	const struct numbers *numbers = context;
	const rail_moe_options options = { .size = sizeof(options),
					   .experts = narrow(numbers->in[0]),
					   .top_k = narrow(numbers->in[1]),
					   .hidden = narrow(numbers->in[2]),
					   .max_tokens = narrow(numbers->in[3]),
					   .gate = narrow(numbers->in[4]),
					   .expert_alignment = narrow(numbers->in[5]),
					   .chunk_tokens = narrow(numbers->in[6]),
					   .flags = narrow(numbers->in[7]),
					   .device = (int)MIN(numbers->in[8], INT_MAX) };
	rail_moe *moe = NULL;
	int r = rail_moe_create(numbers->comm, &options, &moe);

	self->handle = moe;
	return r;
}

static int destroy_exchange(void *moe)
{
	return rail_moe_destroy(moe);
}

PyObject *communicator_open_exchange(PyObject *communicator, PyObject *arguments)
{
	struct numbers numbers = { 0 };

	if (read_numbers(arguments, numbers.in, 9) < 0)
		return NULL;
	numbers.comm = ((struct communicator *)communicator)->handle;
	return facility_open(TYPE_EXCHANGE, communicator, create_exchange, destroy_exchange,
			     &numbers);
}

static PyMethodDef methods[] = {
	{ "check", exchange_check, METH_VARARGS, NULL },
	{ "close", facility_close, METH_NOARGS, NULL },
	{ "combine", exchange_combine, METH_VARARGS, NULL },
	{ "create_routing", exchange_create_routing, METH_VARARGS, NULL },
	{ "dispatch", exchange_dispatch, METH_VARARGS, NULL },
	{ "max_rows", exchange_max_rows, METH_VARARGS, NULL },
	{ "route", exchange_route, METH_VARARGS, NULL },
	{ 0 },
};

PyType_Spec exchange_spec = {
	.name = "railyard._core.Exchange",
	.basicsize = sizeof(struct facility),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = (PyType_Slot[]){ SLOT(tp_dealloc, facility_dealloc),
				  SLOT(tp_methods, methods),
				  { 0 } },
};
