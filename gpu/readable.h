/* Whether the CPU can read an address, found out with no fault. */
#pragma once

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel reads the signal set before it looks at the action, which here is none. */
static inline bool cpu_can_read(const void *pointer)
{
	uintptr_t word = (uintptr_t)pointer & ~(uintptr_t)7;

	return word && syscall(SYS_rt_sigprocmask, -1, word, NULL, _NSIG / 8) < 0 &&
	       errno != EFAULT;
}
