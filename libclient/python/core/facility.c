#include "libclient/python/core/facility.h"

#include <railyard/rma.h>

/* A thread's stay inside librail. A signal handler may begin another within it. */
struct stay {
	struct facility *facility;
	PyThreadState *thread;
	struct stay *outer;
	bool is_interruptible;
	bool is_destroying;
};

static _Thread_local struct stay *innermost;

static int should_give_up(void *context)
{
	struct stay *stay = context;
	const struct facility *facility = stay->facility;
	bool gives_up;

	take_gil(stay->thread);
	gives_up = stay->is_interruptible && (PyErr_Occurred() || PyErr_CheckSignals() < 0);
	if (!stay->is_destroying)
		gives_up |= facility->is_closed || !facility->communicator->handle;
	stay->thread = PyEval_SaveThread();
	return gives_up;
}

static int run(struct stay *stay, facility_work *work, void *context)
{
	int r;

	stay->outer = innermost;
	innermost = stay;
	rail_rma_on_wait(should_give_up, stay);
	stay->thread = PyEval_SaveThread();
	r = work(stay->facility, context);
	take_gil(stay->thread);
	innermost = stay->outer;
	rail_rma_on_wait(innermost ? should_give_up : NULL, innermost);
	return r;
}

static int call_destroy(struct facility *self, void *handle)
{
	return self->destroy(handle);
}

/* The caller holds the communicator. The flush's failure is the communicator's, and shows there. */
static void destroy(struct facility *self, bool is_interruptible)
{
	struct stay stay = { .facility = self,
			     .is_interruptible = is_interruptible && !PyErr_Occurred(),
			     .is_destroying = true };
	void *handle = self->handle;

	self->is_closed = true;
	if (!handle)
		return;
	self->handle = NULL;
	list_remove(&self->node);
	run(&stay, call_destroy, handle);
	Py_CLEAR(self->kept);
}

void facilities_destroy(struct communicator *communicator, bool is_interruptible)
{
	while (!list_empty(&communicator->facilities)) {
		struct facility *facility =
			CONTAINER_OF(communicator->facilities.next, struct facility, node);

		Py_INCREF((PyObject *)facility);
		destroy(facility, is_interruptible);
		Py_DECREF(facility);
	}
}

static void interrupt(struct facility *self)
{
	if (self->calls && self->handle && self->interrupt)
		self->interrupt(self->handle);
}

void facilities_interrupt(struct communicator *communicator)
{
	list_for_each(facility, &communicator->facilities, struct facility, node)
		interrupt(facility);
}

static void finish_closing(struct facility *self, bool is_interruptible)
{
	if (self->calls || !self->handle)
		return;
	communicator_hold(self->communicator);
	destroy(self, is_interruptible);
	communicator_release(self->communicator);
}

static int raise_closed_facility(void)
{
	raise_error(RAIL_ERR_ABORTED, "the domain, exchange or graph has been closed");
	return -1;
}

int facility_call(struct facility *self, facility_work *work, void *context)
{
	struct communicator *communicator = self->communicator;
	struct stay stay = { .facility = self, .is_interruptible = true };
	bool is_new = !self->handle;
	int r;

	if (!communicator->handle) {
		raise_closed();
		return -1;
	}
	if (self->is_closed)
		return raise_closed_facility();
	/* The interpreter's end takes a daemon thread's references away, but not this one. */
	Py_INCREF((PyObject *)self);
	communicator_hold(communicator);
	self->calls++;
	r = run(&stay, work, context);
	self->calls--;
	if (is_new && self->handle)
		list_append(&communicator->facilities, &self->node);
	if (r < 0 && !PyErr_Occurred())
		raise_last(r);
	if (self->is_closed)
		finish_closing(self, false);
	communicator_release(communicator);
	Py_DECREF(self);
	return PyErr_Occurred() ? -1 : r;
}

PyObject *facility_open(enum core_type type, PyObject *communicator, facility_work *create,
			int (*destroy_handle)(void *handle), void *context)
{
	struct facility *self = object_new(type);

	if (!self)
		return NULL;
	self->communicator = (struct communicator *)Py_NewRef(communicator);
	self->destroy = destroy_handle;
	self->kept = PyDict_New();
	if (!self->kept || facility_call(self, create, context) < 0)
		Py_CLEAR(self);
	return (PyObject *)self;
}

PyObject *facility_close(PyObject *object, UNUSED PyObject *none)
{
	struct facility *self = (struct facility *)object;

	self->is_closed = true;
	interrupt(self);
	finish_closing(self, true);
	return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

void facility_dealloc(struct facility *self)
{
	struct communicator *communicator = self->communicator;

	communicator_hold(communicator);
	destroy(self, false);
	communicator_release(communicator);
	Py_XDECREF(self->kept);
	Py_DECREF(communicator);
	object_free(self);
}

int read_numbers(PyObject *arguments, uint64_t *numbers, Py_ssize_t count)
{
	if (PyTuple_Size(arguments) != count) {
		PyErr_Format(PyExc_TypeError, "expected %zd numbers", count);
		return -1;
	}
	for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) {
		PyObject *number = PyNumber_Index(PyTuple_GetItem(arguments, i));

		numbers[i] = number ? PyLong_AsUnsignedLongLong(number) : 0;
		if (number && PyErr_Occurred()) {
			PyErr_Clear();
			PyErr_Format(PyExc_ValueError, "%S is negative or too large", number);
		}
		Py_XDECREF(number);
	}
	return PyErr_Occurred() ? -1 : 0;
}
