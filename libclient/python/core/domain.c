/* rma.h's calls. Each method takes that call's arguments as plain numbers, in the same order. */
#include <railyard/rma.h>

#include "libclient/python/core/facility.h"

#define MOST_NUMBERS 12

struct numbers {
	uint64_t in[MOST_NUMBERS];
	uint64_t out;
	rail_comm *comm;
};

static rail_peer peer_at(const uint64_t *in)
{
	return (rail_peer){ narrow(in[0]), narrow(in[1]) };
}

static rail_place place_at(const uint64_t *in)
{
	return rail_at(narrow(in[0]), in[1]);
}

static rail_notify notify_at(const uint64_t *in)
{
	return (rail_notify){ narrow(in[0]), narrow(in[1]), narrow(in[2]), in[3] };
}

/* Defines domain_NAME(), which returns what `call` has put in `*out`, or else its result. */
#define METHOD(name, count, call)                                              \
	static int work_##name(struct facility *self, void *context)           \
	{                                                                      \
		UNUSED const uint64_t *in = ((struct numbers *)context)->in;   \
		UNUSED uint64_t *out = &((struct numbers *)context)->out;      \
		rail_rma *rma = self->handle;                                  \
                                                                               \
		return call;                                                   \
	}                                                                      \
	static PyObject *domain_##name(PyObject *self, PyObject *arguments)    \
	{                                                                      \
		return call_with_numbers(self, arguments, count, work_##name); \
	}

static PyObject *call_with_numbers(PyObject *self, PyObject *arguments, Py_ssize_t count,
				   facility_work *work)
{
	struct numbers numbers = { 0 };
	int r = read_numbers(arguments, numbers.in, count);

	if (r >= 0)
		r = facility_call((struct facility *)self, work, &numbers);
	return r < 0 ? NULL : PyLong_FromUnsignedLongLong(numbers.out + (uint64_t)r);
}

/* The mark, doubled, and whether it has been reached. */
static int try_flush(rail_rma *rma, uint32_t context, uint64_t mark, uint64_t *out)
{
	int r = rail_try_flush(rma, context, &mark);

	*out = 2 * mark;
	return r;
}

/* clang-format off */
METHOD(check, 0, rail_rma_check(rma))
METHOD(team_size, 1, rail_team_size(rma, narrow(in[0])))
METHOD(team_index, 1, rail_team_index(rma, narrow(in[0])))
METHOD(world_rank, 2, rail_team_world_rank(rma, peer_at(in)))
METHOD(put, 12, rail_put(rma, narrow(in[0]), peer_at(in + 1), place_at(in + 3), place_at(in + 5),
			 in[7], notify_at(in + 8)))
METHOD(get, 12, rail_get(rma, narrow(in[0]), peer_at(in + 1), place_at(in + 3), place_at(in + 5),
			 in[7], notify_at(in + 8)))
METHOD(put_value, 11, rail_put_value(rma, narrow(in[0]), peer_at(in + 1), place_at(in + 3), in[5],
				     narrow(in[6]), notify_at(in + 7)))
METHOD(signal, 7, rail_signal(rma, narrow(in[0]), peer_at(in + 1), notify_at(in + 3)))
METHOD(flush, 1, rail_flush(rma, narrow(in[0])))
METHOD(try_flush, 2, try_flush(rma, narrow(in[0]), in[1], out))
METHOD(signal_read, 2, rail_signal_read(rma, narrow(in[0]), narrow(in[1]), out))
METHOD(signal_wait, 5, rail_signal_wait_from(rma, narrow(in[0]), narrow(in[1]), in[2],
					     narrow(in[3]), narrow(in[4])))
METHOD(signal_reset, 3, rail_signal_reset(rma, narrow(in[0]), narrow(in[1]), in[2]))
METHOD(shadow_add, 3, rail_shadow_add(rma, narrow(in[0]), narrow(in[1]), in[2], out))
METHOD(shadow_wait, 3, rail_shadow_wait(rma, narrow(in[0]), narrow(in[1]), narrow(in[2])))
METHOD(shadow_follow, 4, rail_shadow_follow(rma, narrow(in[0]), narrow(in[1]), in[2],
					    narrow(in[3]), out))
METHOD(counter_read, 2, rail_counter_read(rma, narrow(in[0]), narrow(in[1]), out))
METHOD(counter_wait, 4, rail_counter_wait(rma, narrow(in[0]), narrow(in[1]), in[2], narrow(in[3])))
METHOD(counter_reset, 3, rail_counter_reset(rma, narrow(in[0]), narrow(in[1]), in[2]))
METHOD(value_wait, 4, rail_value_wait(rma, as_address(in[0]), in[1], narrow(in[2]), narrow(in[3])))
METHOD(barrier, 4, rail_team_barrier(rma, narrow(in[0]), narrow(in[1]), narrow(in[2]),
				     narrow(in[3])))
/* clang-format on */

static int create_window(struct facility *self, void *context)
{
	struct numbers *numbers = context;
	rail_window window = 0;
	int r = rail_window_create(self->handle, as_address(numbers->in[0]), numbers->in[1],
				   &window);

	numbers->out = window;
	return r;
}

static int destroy_window(struct facility *self, void *context)
{
	return rail_window_destroy(self->handle, narrow(((struct numbers *)context)->in[0]));
}

/* The owner is kept from before the window exists, so that no failure can leave it without. */
static PyObject *domain_create_window(PyObject *object, PyObject *arguments)
{
	struct facility *self = (struct facility *)object;
	unsigned long long address, bytes;
	struct numbers numbers = { 0 };
	PyObject *key, *owner;

	if (!PyArg_ParseTuple(arguments, "OOKK", &key, &owner, &address, &bytes) ||
	    (self->kept && PyDict_SetItem(self->kept, key, owner) < 0))
		return NULL;
	numbers.in[0] = address;
	numbers.in[1] = bytes;
	if (facility_call(self, create_window, &numbers) >= 0)
		return PyLong_FromUnsignedLongLong(numbers.out);
	if (!numbers.out && self->kept) {
		PyObject *type, *value, *traceback;

		PyErr_Fetch(&type, &value, &traceback);
		PyDict_DelItem(self->kept, key);
		PyErr_Restore(type, value, traceback);
	}
	return NULL;
}

static PyObject *domain_destroy_window(PyObject *object, PyObject *arguments)
{
	struct facility *self = (struct facility *)object;
	unsigned long long window;
	PyObject *key;

	if (!PyArg_ParseTuple(arguments, "OK", &key, &window))
		return NULL;
	if (self->is_closed || !self->communicator->handle)
		Py_RETURN_NONE;
	if (facility_call(self, destroy_window, &(struct numbers){ .in = { window } }) < 0 ||
	    (self->kept && PyDict_DelItem(self->kept, key) < 0))
		return NULL;
	Py_RETURN_NONE;
}

static int create_domain(struct facility *self, void *context)
{
	const struct numbers *numbers = context;
	const rail_rma_options options = { .size = sizeof(options),
					   .contexts = narrow(numbers->in[0]),
					   .signals = narrow(numbers->in[1]),
					   .counters = narrow(numbers->in[2]),
					   .barriers = narrow(numbers->in[3]),
					   .ring_entries = narrow(numbers->in[4]) };
	rail_rma *rma = NULL;
	int r = rail_rma_create(numbers->comm, &options, &rma);

	self->handle = rma;
	return r;
}

static int destroy_domain(void *rma)
{
	return rail_rma_destroy(rma);
}

PyObject *communicator_open_domain(PyObject *communicator, PyObject *arguments)
{
	struct numbers numbers = { 0 };

	if (read_numbers(arguments, numbers.in, 5) < 0)
		return NULL;
	numbers.comm = ((struct communicator *)communicator)->handle;
	return facility_open(TYPE_DOMAIN, communicator, create_domain, destroy_domain, &numbers);
}

/* clang-format off */
#define ENTRY(name) { #name, domain_##name, METH_VARARGS, NULL }

static PyMethodDef methods[] = {
	ENTRY(check), ENTRY(create_window), ENTRY(destroy_window),
	ENTRY(team_size), ENTRY(team_index), ENTRY(world_rank),
	ENTRY(put), ENTRY(get), ENTRY(put_value), ENTRY(signal), ENTRY(flush), ENTRY(try_flush),
	ENTRY(signal_read), ENTRY(signal_wait), ENTRY(signal_reset),
	ENTRY(shadow_add), ENTRY(shadow_wait), ENTRY(shadow_follow),
	ENTRY(counter_read), ENTRY(counter_wait), ENTRY(counter_reset),
	ENTRY(value_wait), ENTRY(barrier),
	{ "close", facility_close, METH_NOARGS, NULL },
	{ 0 },
};
/* clang-format on */

PyType_Spec domain_spec = {
	.name = "railyard._core.Domain",
	.basicsize = sizeof(struct facility),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = (PyType_Slot[]){ SLOT(tp_dealloc, facility_dealloc),
				  SLOT(tp_methods, methods),
				  { 0 } },
};
