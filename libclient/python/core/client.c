/* A client, and the zero-copy memory that it lends out. Both end when the last reference does. */
#include "libclient/python/core/core.h"

struct memory {
	PyObject_HEAD struct client *client;
	void *base;
};

static void memory_dealloc(struct memory *self)
{
	PyThreadState *thread = PyEval_SaveThread();

	/* In a child of fork this fails, and there is nothing to free. */
	rail_mem_free(self->client->handle, self->base);
	take_gil(thread);
	Py_DECREF(self->client);
	object_free(self);
}

static PyObject *memory_address(PyObject *self, UNUSED PyObject *none)
{
	return PyLong_FromVoidPtr(((struct memory *)self)->base);
}

static PyMethodDef memory_methods[] = {
	{ "address", memory_address, METH_NOARGS, NULL },
	{ 0 },
};

PyType_Spec memory_spec = {
	.name = "railyard._core.Memory",
	.basicsize = sizeof(struct memory),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = (PyType_Slot[]){ SLOT(tp_dealloc, memory_dealloc),
				  SLOT(tp_methods, memory_methods),
				  { 0 } },
};

static PyObject *client_new(UNUSED PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
	rail_attach_options options = { .size = sizeof(options) };
	static char *names[] = { "job", "directory", NULL };
	PyThreadState *thread;
	struct client *self;
	int r;

	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|zz", names, &options.job,
					 &options.dir))
		return NULL;
	self = object_new(TYPE_CLIENT);
	if (!self)
		return NULL;
	thread = PyEval_SaveThread();
	r = rail_attach(&options, &self->handle);
	take_gil(thread);
	if (r >= 0)
		return (PyObject *)self;
	object_free(self);
	return raise_last(r);
}

static void client_dealloc(struct client *self)
{
	PyThreadState *thread = PyEval_SaveThread();

	rail_detach(self->handle);
	take_gil(thread);
	object_free(self);
}

static PyObject *client_is_usable(PyObject *self, UNUSED PyObject *none)
{
	return PyBool_FromLong(rail_client_check(((struct client *)self)->handle) >= 0);
}

static PyObject *client_create_id(PyObject *self, UNUSED PyObject *none)
{
	rail_id id;
	int r = rail_id_create(((struct client *)self)->handle, &id);

	return r < 0 ? raise_last(r) : PyBytes_FromStringAndSize((char *)id.bytes, sizeof(id));
}

static PyObject *client_allocate(PyObject *self, PyObject *arguments)
{
	rail_client *client = ((struct client *)self)->handle;
	PyObject *size = NULL;
	int device = -1;
	size_t bytes =
		PyArg_ParseTuple(arguments, "O|i", &size, &device) ? PyLong_AsSize_t(size) : 0;
	struct memory *memory = PyErr_Occurred() ? NULL : object_new(TYPE_MEMORY);
	PyThreadState *thread;
	int r;

	if (!memory)
		return NULL;
	thread = PyEval_SaveThread();
	r = device < 0 ? rail_mem_alloc(client, bytes, RAIL_MEM_HOST, &memory->base)
		       : rail_mem_alloc_on_device(client, bytes, device, &memory->base);
	take_gil(thread);
	if (r < 0) {
		object_free(memory);
		return raise_last(r);
	}
	memory->client = (struct client *)Py_NewRef(self);
	return (PyObject *)memory;
}

static PyMethodDef client_methods[] = {
	{ "allocate", client_allocate, METH_VARARGS, NULL },
	{ "create_id", client_create_id, METH_NOARGS, NULL },
	{ "is_usable", client_is_usable, METH_NOARGS, NULL },
	{ "join", communicator_join, METH_VARARGS, NULL },
	{ "join_environment", communicator_join_environment, METH_VARARGS, NULL },
	{ "serve_pool", client_serve_pool, METH_NOARGS, NULL },
	{ 0 },
};

PyType_Spec client_spec = {
	.name = "railyard._core.Client",
	.basicsize = sizeof(struct client),
	.flags = Py_TPFLAGS_DEFAULT,
	.slots = (PyType_Slot[]){ SLOT(tp_new, client_new),
				  SLOT(tp_dealloc, client_dealloc),
				  SLOT(tp_methods, client_methods),
				  { 0 } },
};
