/* A proxy thread's queue of events, when it is full and has no memory to grow. */
#include <stdlib.h>
#include <unistd.h>

#include "proxy/event_queue.h"
#include "tests/link/testing.h"

static struct event_queue queue;
static uint64_t pushed, popped;
static int refusals; /* that are still to come */
static bool pops_in_naps;

static void push(void)
{
	event_queue_push(&queue, &(struct engine_event){ .node = pushed++ });
}

static void pop(void)
{
	struct engine_event event;

	assert_true(event_queue_pop(&queue, &event));
	assert_int_equal(event.node, popped++);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
__typeof__(reallocarray) __real_reallocarray, __wrap_reallocarray;
__typeof__(usleep) __wrap_usleep;

void *__wrap_reallocarray(void *memory, size_t count, size_t bytes)
{
	if (!refusals)
		return __real_reallocarray(memory, count, bytes);
	refusals--;
	return NULL;
}

int __wrap_usleep(UNUSED useconds_t time)
{
	if (pops_in_naps)
		pop();
	return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* The ring is left full, and wrapped round its end. */
static int fill(UNUSED void **state)
{
	assert_int_equal(event_queue_init(&queue), 0);
	push();
	pop();
	while (queue.count < queue.capacity)
		push();
	return 0;
}

static int drain(UNUSED void **state)
{
	while (popped < pushed)
		pop();
	assert_int_equal(queue.count, 0);
	event_queue_destroy(&queue);
	return 0;
}

static void grows_once_memory_returns(UNUSED void **state)
{
	size_t capacity = queue.capacity;

	refusals = 200;
	pops_in_naps = false;
	push();
	assert_int_equal(refusals, 0);
	assert_int_equal(queue.capacity, 2 * capacity);
}

static void takes_the_room_that_the_reader_makes(UNUSED void **state)
{
	size_t capacity = queue.capacity;

	refusals = INT32_MAX;
	pops_in_naps = true;
	for (size_t i = 0; i < 3 * capacity; i++)
		push();
	assert_int_equal(queue.capacity, capacity);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(grows_once_memory_returns, fill, drain),
		cmocka_unit_test_setup_teardown(takes_the_room_that_the_reader_makes, fill, drain),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
