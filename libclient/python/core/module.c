#include "libclient/python/core/core.h"

#define LONGEST_S 1e9

static PyObject *error_type;
static PyTypeObject *types[CORE_TYPES];

void *object_new(enum core_type type)
{
	return PyType_GenericAlloc(types[type], 0);
}

bool object_is(PyObject *object, enum core_type type)
{
	return Py_TYPE(object) == types[type];
}

void object_free(void *object)
{
	PyTypeObject *type = Py_TYPE((PyObject *)object);

	PyObject_Free(object);
	Py_DECREF(type);
}

PyObject *raise_error(int code, const char *text)
{
	PyObject *arguments = Py_BuildValue(
		"(iN)", -code, PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace"));

	if (arguments)
		PyErr_SetObject(error_type, arguments);
	Py_XDECREF(arguments);
	return NULL;
}

PyObject *raise_last(int code)
{
	return raise_error(code, rail_last_error());
}

int convert_seconds(PyObject *object, void *ns)
{
	double seconds = object == Py_None ? LONGEST_S : PyFloat_AsDouble(object);

	if (!(seconds >= 0)) {
		if (!PyErr_Occurred())
			PyErr_SetString(PyExc_ValueError,
					"a timeout is zero or more seconds, or None");
		return 0;
	}
	*(uint64_t *)ns = seconds >= LONGEST_S ? NEVER : (uint64_t)(seconds * NS_PER_S) + 1;
	return 1;
}

static int add_types(PyObject *module)
{
	PyType_Spec *specs[CORE_TYPES] = { &client_spec,  &memory_spec, &communicator_spec,
					   &request_spec, &domain_spec, &exchange_spec,
					   &graph_spec };

	for (int i = 0; i < CORE_TYPES; i++) {
		types[i] = (PyTypeObject *)PyType_FromSpec(specs[i]);
		if (!types[i] || PyModule_AddType(module, types[i]) < 0)
			return -1;
	}
	error_type = PyErr_NewException("railyard._core.Error", PyExc_Exception, NULL);
	return PyModule_AddObjectRef(module, "Error", error_type);
}

static int add_constants(PyObject *module)
{
#define CONSTANT(name)             \
	{                          \
#name, RAIL_##name \
	}
	static const struct {
		const char *name;
		long value;
	} constants[] = {
		CONSTANT(I8),  CONSTANT(U8),	     CONSTANT(I32),    CONSTANT(U32),
		CONSTANT(I64), CONSTANT(U64),	     CONSTANT(F16),    CONSTANT(F32),
		CONSTANT(F64), CONSTANT(BF16),	     CONSTANT(F8E4M3), CONSTANT(F8E5M2),
		CONSTANT(SUM), CONSTANT(PROD),	     CONSTANT(MAX),    CONSTANT(MIN),
		CONSTANT(AVG), CONSTANT(PREMUL_SUM), CONSTANT(AND),    CONSTANT(OR),
		CONSTANT(XOR), CONSTANT(ANY_SOURCE),
	};

	for (size_t i = 0; i < ARRAY_SIZE(constants); i++)
		if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
			return -1;
	for (int kind = 0; kind < KINDS; kind++)
		if (PyModule_AddIntConstant(module, kind_names[kind], kind) < 0)
			return -1;
	return PyModule_AddStringConstant(module, "VERSION", rail_version());
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
	static PyMethodDef functions[] = { { "abandon_waits", abandon_waits, METH_NOARGS, NULL },
					   { 0 } };
	static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "railyard._core",
					  .m_size = -1, .m_methods = functions };
	PyObject *module = PyModule_Create(&definition);

	if (module && (add_types(module) < 0 || add_constants(module) < 0))
		Py_CLEAR(module);
	return module;
}
