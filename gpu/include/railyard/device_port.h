/*
 * The few things that device.h needs of a processor: on a GPU, and on host threads.
 *
 * Words in host memory are only ever loaded and stored, since a GPU's read-modify-write is not
 * atomic across PCIe.
 */
#ifndef RAILYARD_DEVICE_PORT_H
#define RAILYARD_DEVICE_PORT_H

#include <stdint.h>

#ifdef __CUDACC__

#define RAIL_DEVICE static inline __device__

/* Acquire and release, as seen by the whole system. */
RAIL_DEVICE uint64_t rail_load64(const uint64_t *word)
{
	uint64_t value;

	asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
	return value;
}

RAIL_DEVICE uint32_t rail_load32(const uint32_t *word)
{
	uint32_t value;

	asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
	return value;
}

RAIL_DEVICE void rail_store64(uint64_t *word, uint64_t value)
{
	asm volatile("st.release.sys.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

RAIL_DEVICE void rail_store32(uint32_t *word, uint32_t value)
{
	asm volatile("st.release.sys.u32 [%0], %1;" : : "l"(word), "r"(value) : "memory");
}

/* Only for the posters' own memory. */
RAIL_DEVICE uint64_t rail_fetch_add(uint64_t *word, uint64_t add)
{
	return atomicAdd((unsigned long long *)word, (unsigned long long)add);
}

RAIL_DEVICE uint64_t rail_clock_ns(void)
{
	uint64_t now_ns;

	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now_ns));
	return now_ns;
}

RAIL_DEVICE void rail_pause(uint64_t waited_ns)
{
	if (waited_ns > 20000)
		__nanosleep(waited_ns > 1000000 ? 2000 : 200);
}

/* Each load crosses the bus, so a wait that has just begun reads only the word that it waits for.
 */
RAIL_DEVICE int rail_is_keen(uint64_t waited_ns)
{
	return waited_ns < 20000;
}

RAIL_DEVICE void rail_prefetch(const void *)
{
}

#else

#include <sched.h>
#include <time.h>

#define RAIL_DEVICE static inline

RAIL_DEVICE uint64_t rail_load64(const uint64_t *word)
{
	return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

RAIL_DEVICE uint32_t rail_load32(const uint32_t *word)
{
	return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

/* NOLINTBEGIN(readability-non-const-parameter): the builtins write through these. */
RAIL_DEVICE void rail_store64(uint64_t *word, uint64_t value)
{
	__atomic_store_n(word, value, __ATOMIC_RELEASE);
}

RAIL_DEVICE void rail_store32(uint32_t *word, uint32_t value)
{
	__atomic_store_n(word, value, __ATOMIC_RELEASE);
}

RAIL_DEVICE uint64_t rail_fetch_add(uint64_t *word, uint64_t add)
{
	return __atomic_fetch_add(word, add, __ATOMIC_SEQ_CST);
}
/* NOLINTEND(readability-non-const-parameter) */

RAIL_DEVICE uint64_t rail_clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Host threads share their cores with the daemon that they wait for. */
RAIL_DEVICE void rail_pause(uint64_t waited_ns)
{
	struct timespec nap = { 0, waited_ns > 20000000 ? 1000000 : 50000 };

	if (waited_ns > 300000)
		nanosleep(&nap, NULL);
	else if (waited_ns > 2000)
		sched_yield();
}

RAIL_DEVICE int rail_is_keen(uint64_t waited_ns)
{
	(void)waited_ns;
	return 0;
}

/* Takes a line from the daemon's core ahead of a write, which the next ticket would wait for. */
RAIL_DEVICE void rail_prefetch(const void *line)
{
#ifdef __x86_64__
	__asm__ volatile("prefetchw %0" : : "m"(*(const char *)line));
#else
	__builtin_prefetch(line, 1);
#endif
}

#endif
#endif
