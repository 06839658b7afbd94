/*
 * ThreadSanitizer knows memory by its address, and each rank and daemon would map a memfd at one
 * of its own. Here they all get the same mapping.
 */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/util.h"

#define PUBLIC __attribute__((visibility("default")))

struct alias {
	ino_t file;
	void *memory;
	size_t bytes, users;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct alias aliases[1024];

int __real_munmap(void *memory, size_t bytes);
PUBLIC int __wrap_shared_memory_map(int fd, uint64_t bytes, void **memory);
PUBLIC int __wrap_munmap(void *memory, size_t bytes);

/* The file's, or else a free one. */
static struct alias *alias_of(ino_t file)
{
	struct alias *unused = NULL;

	for (struct alias *alias = aliases; alias < aliases + ARRAY_SIZE(aliases); alias++) {
		if (alias->users && alias->file == file)
			return alias;
		if (!alias->users)
			unused = alias;
	}
	return unused;
}

int __wrap_shared_memory_map(int fd, UNUSED uint64_t bytes, void **memory)
{
	struct alias *alias;
	struct stat file;

	if (fstat(fd, &file) < 0)
		return -errno;
	pthread_mutex_lock(&lock);
	alias = alias_of(file.st_ino);
	if (alias && !alias->users)
		*alias =
			(struct alias){ .file = file.st_ino,
					.bytes = (size_t)file.st_size,
					.memory = mmap(NULL, (size_t)file.st_size,
						       PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) };
	if (!alias || alias->memory == MAP_FAILED)
		abort();
	alias->users++;
	*memory = alias->memory;
	pthread_mutex_unlock(&lock);
	return 0;
}

int __wrap_munmap(void *memory, size_t bytes)
{
	pthread_mutex_lock(&lock);
	for (struct alias *alias = aliases; alias < aliases + ARRAY_SIZE(aliases); alias++)
		if (alias->users && alias->memory == memory)
			bytes = --alias->users ? 0 : alias->bytes;
	pthread_mutex_unlock(&lock);
	return bytes ? __real_munmap(memory, bytes) : 0;
}
