#include "ipc/client_page.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

/* Each side writes its own word and then reads the other's, all sequentially consistent: either
 * the ringer sees the sleeper, or the kernel sees the changed bell. */

void client_page_wake(struct client_page *page, uint32_t whom)
{
	atomic_fetch_add(&page->bell, 1);
	if (atomic_load(&page->sleepers))
		syscall(SYS_futex, &page->bell, FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL, whom);
}

void client_page_sleep(struct client_page *page, enum sleeper as, uint32_t seen,
		       uint64_t deadline_ns)
{
	struct timespec deadline = clock_timespec(deadline_ns);

	atomic_fetch_add(&page->sleepers, 1);
	syscall(SYS_futex, &page->bell, FUTEX_WAIT_BITSET, seen,
		deadline_ns == NEVER ? NULL : &deadline, NULL, as);
	atomic_fetch_sub(&page->sleepers, 1);
}

void call_log_write(struct call_log *log, uint64_t site)
{
	uint64_t count = atomic_load(&log->count);

	atomic_store(&log->sites[count % CALL_LOG_DEPTH], site);
	atomic_store(&log->count, count + 1);
}

uint32_t call_log_read(const struct call_log *log, uint64_t *seen, uint64_t sites[CALL_LOG_DEPTH])
{
	uint64_t first = *seen, count;

	*seen = atomic_load(&log->count);
	count = MIN(*seen - first, CALL_LOG_DEPTH);
	for (uint64_t i = 0; i < count; i++)
		sites[i] = atomic_load(&log->sites[(first + i) % CALL_LOG_DEPTH]);
	/* The writer may be at the entry after the last that it has counted. */
	return atomic_load(&log->count) - first < CALL_LOG_DEPTH ? (uint32_t)count : 0;
}
