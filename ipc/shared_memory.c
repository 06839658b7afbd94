#include "ipc/shared_memory.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1; glibc 2.37 */
#endif

int shared_memory_map(int fd, uint64_t bytes, void **memory)
{
	uint64_t length = round_up(bytes, (uint64_t)getpagesize());
	uint64_t slack = length >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0, lead;
	char *room = mmap(NULL, length + slack, PROT_NONE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (room == MAP_FAILED)
		return -errno;
	lead = slack ? -(uintptr_t)room % slack : 0;
	if (mmap(room + lead, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) ==
	    MAP_FAILED) {
		int r = -errno;

		munmap(room, length + slack);
		return r;
	}
	if (lead)
		munmap(room, lead);
	if (slack)
		munmap(room + lead + length, slack - lead);
	madvise(room + lead, length, MADV_DONTFORK);
	*memory = room + lead;
	return 0;
}

int shared_memory_populate(void *memory, uint64_t bytes)
{
	uint64_t whole = bytes - bytes % HUGE_PAGE_BYTES;

	/* Few systems give memfds huge pages unasked. A collapse does, for ranges that have a page.
	 */
	for (uint64_t at = 0; at < whole; at += HUGE_PAGE_BYTES)
		((volatile char *)memory)[at] = 0;
	madvise(memory, whole, MADV_COLLAPSE);
	/* Kernels before 5.14 do not know the advice, and fault the pages in on use. */
	return madvise(memory, bytes, MADV_POPULATE_WRITE) < 0 && errno != EINVAL ? -ENOMEM : 0;
}
