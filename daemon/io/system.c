#include "daemon/io/system.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ipc/shared_memory.h"

/* Below what one parcel carries, and below the kernel's default limit on mappings. */
#define MOST_KEPT_DESCRIPTORS 60000
#define MOST_SPARE_DESCRIPTORS 256

void descriptor_close(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

uint64_t descriptor_limit(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return limit.rlim_cur;
}

void descriptor_limit_raise(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

uint64_t descriptors_for_jobs(void)
{
	uint64_t limit = descriptor_limit();

	return MIN(limit - MIN(limit / 4, MOST_SPARE_DESCRIPTORS), MOST_KEPT_DESCRIPTORS);
}

/* The kernel gives out the lowest free number, so all below this one are in use. */
int descriptor_afford(int fd)
{
	return (uint64_t)fd < descriptors_for_jobs() ? 0 : -EMFILE;
}

int shared_map(int fd, uint64_t bytes, void **memory)
{
	int r = shared_memory_map(fd, bytes, memory);

	/* A core dump would fault all of it in, and would hold the jobs' data. */
	if (r >= 0)
		madvise(*memory, bytes, MADV_DONTDUMP);
	return r;
}

int system_fault(struct fault *fault, int code, const char *action)
{
	fault_set(fault, code, "the daemon cannot %s: %s", action, strerror(-code));
	if (code == -EMFILE && descriptor_limit() > MOST_KEPT_DESCRIPTORS + MOST_SPARE_DESCRIPTORS)
		fault_append(
			fault,
			"; it keeps at most %d descriptors, so make fewer and larger allocations",
			MOST_KEPT_DESCRIPTORS);
	else if (code == -EMFILE)
		fault_append(fault,
			     "; raise its limit of %" PRIu64
			     " descriptors (RLIMIT_NOFILE, ulimit -n)",
			     descriptor_limit());
	return code;
}
