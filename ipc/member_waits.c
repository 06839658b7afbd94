/* Shows on the wait board what this member's threads are blocked in, for `railctl why`. */
#include "base/clock.h"
#include "ipc/member_internal.h"

/* A loop that tests an operation this often in one watch does nothing else. */
#define SPINNING_LOOKS 50
/* A wait may be made of slices, and a watch may fall between two. */
#define INATTENTION_NS (250 * NS_PER_MS)

/* Since when a thread has been blocked in the operation; zero if none is. */
static uint64_t blocked_since(struct attention *attention, uint64_t now_ns)
{
	uint32_t looks = atomic_load_explicit(&attention->looks, memory_order_relaxed);

	if (atomic_load_explicit(&attention->waiter, memory_order_relaxed) ||
	    attention->is_relayed || looks - attention->looks_seen >= SPINNING_LOOKS) {
		attention->seen_ns = now_ns;
		attention->since_ns = attention->since_ns ? attention->since_ns : now_ns;
	} else if (now_ns > attention->seen_ns + INATTENTION_NS) {
		attention->since_ns = 0;
	}
	attention->looks_seen = looks;
	return attention->since_ns;
}

/* `blocker` is what must end first: the awaited operation itself, or an earlier collective. */
static struct board_wait describe_wait(const struct operation *blocker,
				       const struct attention *attention, uint64_t now_ns)
{
	uint64_t since_ns = MIN(attention->since_ns, now_ns);

	return (struct board_wait){
		.signature = blocker->descriptor.signature,
		.sequence = operation_is_message(blocker) ? 0 : blocker->sequence,
		.tag = blocker->descriptor.tag,
		.waited_ns = now_ns - since_ns,
		.stalled_ns = now_ns - CLAMP(blocker->stalled_since_ns, since_ns, now_ns),
		.message = blocker->entry,
		.waiter = atomic_load_explicit(&attention->waiter, memory_order_relaxed),
	};
}

/* The fences pair with the daemon's read_board(). */
static void publish_waits(struct member *member, const struct board_wait *waits, uint32_t count)
{
	struct wait_board *board = &member->area->waits;

	if (!count && !board->count)
		return;
	atomic_fetch_add(&board->serial, 1);
	atomic_thread_fence(memory_order_release);
	board->count = count;
	for (uint32_t i = 0; i < count; i++)
		board->waits[i] = waits[i];
	atomic_fetch_add(&board->serial, 1);
}

/* A thread that is blocked in an operation which waits for others is blocked in those. */
static bool passes_on(const struct operation *operation, uint64_t now_ns)
{
	if (operation_is_blocked(operation))
		tie_relay_attention(operation, now_ns);
	return operation_is_blocked(operation);
}

void member_report_waits(struct member *member, uint64_t now_ns)
{
	const struct operation *head = list_first(&member->collectives, struct operation, node);
	struct board_wait waits[BOARD_WAITS];
	uint32_t count = 0;

	list_for_each(operation, &member->collectives, struct operation, node)
		if (blocked_since(&operation->attention, now_ns) && !passes_on(head, now_ns) &&
		    !count)
			waits[count++] = describe_wait(head, &operation->attention, now_ns);
	list_for_each(operation, &member->messages, struct operation, node)
		if (blocked_since(&operation->attention, now_ns) && !passes_on(operation, now_ns) &&
		    count < BOARD_WAITS)
			waits[count++] = describe_wait(operation, &operation->attention, now_ns);
	publish_waits(member, waits, count);
}

void member_clear_waits(struct member *member)
{
	publish_waits(member, NULL, 0);
}
