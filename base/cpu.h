/* What differs between processors, where that decides how data had best move between cores. */
#pragma once

#include <stdbool.h>

/*
 * On Intel's, a line that another core has written takes several times as long to read as to copy,
 * and leaves that core, which must fetch it back to write again. A string instruction has few such
 * reads under way at once.
 */
static inline bool cpu_moves_lines_slowly(void)
{
#if defined(__x86_64__)
	return __builtin_cpu_is("intel");
#else
	return false;
#endif
}
