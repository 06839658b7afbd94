#include "tests/scale/timeline.h"

#include <string.h>

struct entry {
	uint64_t due_ns, serial;
	struct event *event;
};

static struct {
	struct entry *entries; /* a binary heap */
	size_t count, capacity;
	uint64_t serial, turn_ns, charged_ns;
} timeline;

uint64_t timeline_turn_ns(void)
{
	return timeline.turn_ns;
}

uint64_t timeline_now_ns(void)
{
	return timeline.turn_ns + timeline.charged_ns;
}

void timeline_charge(uint64_t ns)
{
	timeline.charged_ns += ns;
}

int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	if (clock != CLOCK_MONOTONIC)
		return __real_clock_gettime(clock, time);
	*time = clock_timespec(timeline_now_ns());
	return 0;
}

static bool precedes(const struct entry *one, const struct entry *other)
{
	return one->due_ns != other->due_ns ? one->due_ns < other->due_ns
					    : one->serial < other->serial;
}

void timeline_add(struct event *event, uint64_t due_ns)
{
	struct entry added = { MAX(due_ns, timeline.turn_ns), timeline.serial++, event };
	size_t at = timeline.count;

	if (at == timeline.capacity) {
		struct entry *larger = own_alloc(2 * at * sizeof(*larger));

		memcpy(larger, timeline.entries, at * sizeof(*larger));
		own_free(timeline.entries);
		timeline.entries = larger;
		timeline.capacity *= 2;
	}
	for (; at && precedes(&added, &timeline.entries[(at - 1) / 2]); at = (at - 1) / 2)
		timeline.entries[at] = timeline.entries[(at - 1) / 2];
	timeline.entries[at] = added;
	timeline.count++;
}

static struct entry take_first(void)
{
	struct entry *entries = timeline.entries;
	struct entry first = entries[0], last = entries[--timeline.count];
	size_t at = 0;

	for (size_t child = 1; child < timeline.count; at = child, child = 2 * at + 1) {
		child += child + 1 < timeline.count &&
			 precedes(&entries[child + 1], &entries[child]);
		if (precedes(&last, &entries[child]))
			break;
		entries[at] = entries[child];
	}
	entries[at] = last;
	return first;
}

bool timeline_step(uint64_t limit_ns)
{
	struct entry next;

	timeline.charged_ns = 0;
	if (!timeline.count || timeline.entries[0].due_ns > limit_ns) {
		timeline.turn_ns = MAX(timeline.turn_ns, limit_ns);
		return false;
	}
	next = take_first();
	timeline.turn_ns = next.due_ns;
	next.event->fire(next.event);
	timeline.charged_ns = 0;
	return true;
}

void timeline_start(void)
{
	timeline.capacity = 1024;
	timeline.entries = own_alloc(timeline.capacity * sizeof(*timeline.entries));
	timeline.turn_ns = NS_PER_S;
}

void timeline_stop(void (*drop)(struct event *event))
{
	for (size_t i = 0; i < timeline.count; i++)
		drop(timeline.entries[i].event);
	own_free(timeline.entries);
	memset(&timeline, 0, sizeof(timeline));
}

/* A thread that was woken for an earlier time leaves stale entries behind. */
static void on_thread_due(struct event *event)
{
	struct thread *thread = CONTAINER_OF(event, struct thread, event);

	if (thread->due_ns != timeline.turn_ns || thread->is_halted)
		return;
	thread->due_ns = NEVER;
	if (thread->free_ns > timeline.turn_ns) {
		thread_wake(thread, thread->free_ns);
		return;
	}
	heap_count_in(thread->heap);
	thread->take_turn(thread);
	heap_count_in(NULL);
	thread->free_ns = timeline_now_ns();
	thread->busy_ns += timeline.charged_ns;
}

void thread_init(struct thread *thread, void (*take_turn)(struct thread *thread), int64_t *heap)
{
	*thread = (struct thread){ .event.fire = on_thread_due,
				   .take_turn = take_turn,
				   .due_ns = NEVER };
	thread->heap = heap;
}

void thread_wake(struct thread *thread, uint64_t due_ns)
{
	due_ns = MAX(due_ns, MAX(thread->free_ns, timeline.turn_ns));
	if (due_ns >= thread->due_ns)
		return;
	thread->due_ns = due_ns;
	timeline_add(&thread->event, due_ns);
}
