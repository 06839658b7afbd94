/* What every call checks first, the control block, and the stand-in's small utilities. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/map.h"
#include "tests/cuda/stand_in/queue.h"

struct stand_in_control *control;
pthread_mutex_t state_lock = PTHREAD_MUTEX_INITIALIZER;
_Atomic CUresult sticky_error;
_Thread_local bool is_in_callback;

static struct stand_in_control private_control;
static bool is_initialised, is_forked;
static struct map handles;

uint64_t setting(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);

	return text && *text ? strtoull(text, NULL, 0) : otherwise;
}

int open_shared_file(const char *name)
{
	const char *folder = getenv("CUDA_STAND_IN_DIR");
	char path[PATH_MAX];

	if (!folder)
		return -1;
	snprintf(path, sizeof(path), "%s/%s", folder, name);
	return open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
}

bool count_down(_Atomic uint64_t *counter)
{
	uint64_t left = *counter;

	while (left && !atomic_compare_exchange_weak(counter, &left, left - 1))
		continue;
	return left == 1;
}

void *allocate(size_t bytes)
{
	void *memory = calloc(1, bytes);

	if (!memory)
		abort();
	return memory;
}

pthread_t start_thread(void *(*run)(void *), void *argument)
{
	sigset_t blocked, before;
	pthread_t thread;

	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &blocked, &before);
	if (pthread_create(&thread, NULL, run, argument))
		abort();
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return thread;
}

void sleep_ns(uint64_t ns)
{
	struct timespec length = clock_timespec(ns);

	nanosleep(&length, NULL);
}

static enum handle_kind *tag_of(enum handle_kind kind)
{
	static enum handle_kind tags[HANDLE_ALLOCATION + 1];

	return &tags[kind];
}

void handle_add(const void *object, enum handle_kind kind)
{
	if (map_put(&handles, (uintptr_t)object, tag_of(kind)) < 0)
		abort();
}

void handle_remove(const void *object)
{
	map_remove(&handles, (uintptr_t)object);
}

CUresult handle_check(const void *object, enum handle_kind kind)
{
	if (object && map_get(&handles, (uintptr_t)object) == tag_of(kind))
		return CUDA_SUCCESS;
	return CUDA_ERROR_INVALID_HANDLE;
}

static void read_planned_failure(const char *text)
{
	int length = (int)strcspn(text, ":");
	char *rest = (char *)text + length;

	snprintf(control->fail_function, sizeof(control->fail_function), "%.*s", length, text);
	control->fail_countdown = *rest ? strtoull(rest + 1, &rest, 10) : 1;
	control->fail_persists = *rest == '+';
	rest += control->fail_persists;
	control->fail_result =
		*rest ? (CUresult)strtoul(rest + 1, NULL, 10) : CUDA_ERROR_OUT_OF_MEMORY;
}

static void open_control(void)
{
	const char *failure = getenv("CUDA_STAND_IN_FAIL");
	void *shared = MAP_FAILED;
	char name[16];
	int fd;

	snprintf(name, sizeof(name), "%d", getpid());
	fd = open_shared_file(name);
	if (fd >= 0 && ftruncate(fd, sizeof(*control)) == 0)
		shared = mmap(NULL, sizeof(*control), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (fd >= 0)
		close(fd);
	control = shared == MAP_FAILED ? &private_control : shared;
	/* After exec, the file is the previous program's. */
	memset(control, 0, sizeof(*control));
	control->fault_countdown = setting("CUDA_STAND_IN_FAULT_AT_KERNEL", 0);
	if (failure)
		read_planned_failure(failure);
}

static void enter_child(void)
{
	state_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	is_forked = is_initialised;
	control = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, enter_child);
}

struct stand_in_control *cuStandInControl(void)
{
	pthread_mutex_lock(&state_lock);
	if (!control)
		open_control();
	pthread_mutex_unlock(&state_lock);
	return control;
}

static bool is_to_fail(const char *symbol, unsigned traits)
{
	size_t length = strcspn(symbol, "_");

	if (!control->fail_countdown)
		return false;
	if (control->fail_function[0] == '*'
		    ? !(traits & ACQUIRING)
		    : strncmp(control->fail_function, symbol, length) != 0 ||
			      control->fail_function[length])
		return false;
	if (control->fail_persists && control->fail_countdown == 1)
		return true;
	return count_down(&control->fail_countdown);
}

static CUresult refusal_of(const char *symbol, unsigned traits)
{
	if (is_forked || !(is_initialised || (traits & BEFORE_INIT)))
		return CUDA_ERROR_NOT_INITIALIZED;
	if (is_in_callback)
		return CUDA_ERROR_NOT_PERMITTED;
	if ((traits & IN_CONTEXT) && !current_context())
		return CUDA_ERROR_INVALID_CONTEXT;
	if ((traits & IN_CONTEXT) && !current_context()->retains)
		return CUDA_ERROR_CONTEXT_IS_DESTROYED;
	if ((traits & STICKY) && sticky_error)
		return sticky_error;
	if (is_to_fail(symbol, traits)) {
		control->failures++;
		return control->fail_result;
	}
	return traits & UNSAFE ? capture_check_unsafe_call() : CUDA_SUCCESS;
}

struct call call_begin(const char *symbol, unsigned traits)
{
	pthread_mutex_lock(&state_lock);
	if (!control)
		open_control();
	control->calls++;
	return (struct call){ refusal_of(symbol, traits) };
}

void call_end(UNUSED struct call *call)
{
	pthread_mutex_unlock(&state_lock);
}

CUresult cuInit(unsigned flags)
{
	ENTER(BEFORE_INIT);
	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (!is_initialised)
		TRY(machine_start());
	is_initialised = true;
	return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
	*version = (int)setting("CUDA_STAND_IN_VERSION", 13000);
	return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char **name)
{
#define NAMED(known)          \
	{                     \
		known, #known \
	}
	static const struct {
		CUresult result;
		const char *name;
	} names[] = {
		NAMED(CUDA_SUCCESS),
		NAMED(CUDA_ERROR_INVALID_VALUE),
		NAMED(CUDA_ERROR_OUT_OF_MEMORY),
		NAMED(CUDA_ERROR_NOT_INITIALIZED),
		NAMED(CUDA_ERROR_NO_DEVICE),
		NAMED(CUDA_ERROR_INVALID_DEVICE),
		NAMED(CUDA_ERROR_INVALID_CONTEXT),
		NAMED(CUDA_ERROR_INVALID_HANDLE),
		NAMED(CUDA_ERROR_ILLEGAL_ADDRESS),
		NAMED(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED),
		NAMED(CUDA_ERROR_NOT_PERMITTED),
		NAMED(CUDA_ERROR_NOT_SUPPORTED),
		NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
		NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
		NAMED(CUDA_ERROR_STREAM_CAPTURE_UNJOINED),
		NAMED(CUDA_ERROR_STREAM_CAPTURE_ISOLATION),
		NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
		NAMED(CUDA_ERROR_CAPTURED_EVENT),
	};
#undef NAMED

	*name = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (names[i].result == result)
			*name = names[i].name;
	return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult result, const char **text)
{
	return cuGetErrorName(result, text);
}
