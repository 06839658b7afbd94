/*
 * Threads that are in a wait when the interpreter ends. Before 3.14, Python ends such a thread as
 * it asks for the GIL, by unwinding its stack, and torch's C++ frames then abort the process. So
 * the thread sleeps until the process has gone instead.
 */
#include "libclient/python/core/core.h"

#include <pthread.h>
#include <unistd.h>

unsigned wait_era;

static void sleep_for_good(UNUSED void *unused)
{
	for (;;)
		pause();
}

void take_gil(PyThreadState *thread)
{
	pthread_cleanup_push(sleep_for_good, NULL);
	PyEval_RestoreThread(thread);
	pthread_cleanup_pop(0);
}

void stay_if_abandoned(unsigned era)
{
	if (era == wait_era)
		return;
	PyEval_SaveThread();
	sleep_for_good(NULL);
}

PyObject *abandon_waits(UNUSED PyObject *module, UNUSED PyObject *none)
{
	wait_era++;
	Py_RETURN_NONE;
}
