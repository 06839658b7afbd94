/*
 * Which process may run kernels on each GPU. It is kept in record locks, which a child does not
 * inherit and a death releases. A waiter holds the GPU's line, so a holder who gives way queues
 * behind it.
 */
#include <fcntl.h>

#include "base/clock.h"
#include "tests/cuda/stand_in/queue.h"

#define RETRY_NS (100 * NS_PER_US)
/* A stopped process cannot give way, where a real GPU would go on without it. */
#define PATIENCE_NS (250 * NS_PER_MS)

enum lock {
	LOCK_LINE,
	LOCK_GPU,
};

static int lock_file = -1;

void turns_start(void)
{
	lock_file = open_shared_file("turns");
}

static struct flock record(int ordinal, enum lock lock, short type)
{
	return (struct flock){ .l_type = type,
			       .l_start = machine.visible[ordinal] * 2 + lock,
			       .l_len = 1 };
}

static bool set_lock(int ordinal, enum lock lock, short type)
{
	struct flock wanted = record(ordinal, lock, type);

	return lock_file < 0 || fcntl(lock_file, F_SETLK, &wanted) == 0;
}

void turn_take(int ordinal)
{
	uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;

	for (enum lock lock = LOCK_LINE; lock <= LOCK_GPU; lock++)
		while (!set_lock(ordinal, lock, F_WRLCK) && clock_now_ns() < deadline_ns)
			sleep_ns(RETRY_NS);
	set_lock(ordinal, LOCK_LINE, F_UNLCK);
}

void turn_give(int ordinal)
{
	set_lock(ordinal, LOCK_GPU, F_UNLCK);
}

bool turn_is_wanted(int ordinal)
{
	struct flock line = record(ordinal, LOCK_LINE, F_WRLCK);

	return lock_file >= 0 && fcntl(lock_file, F_GETLK, &line) == 0 && line.l_type != F_UNLCK;
}
