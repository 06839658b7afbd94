/* Maps the memfds that clients and the daemon share. */
#pragma once

#include "base/util.h"

#define HUGE_PAGE_BYTES (2 * MIB)

/* Readable and writable, and aligned so that huge pages map whole. A child of fork does not
 * inherit it. munmap() undoes it. */
int shared_memory_map(int fd, uint64_t bytes, void **memory);
/* Gives a fresh mapping its pages: huge ones where the kernel has them to give. */
int shared_memory_populate(void *memory, uint64_t bytes);
