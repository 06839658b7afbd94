/* The calling thread's latest failure, and the checks that every entry point shares. */
#pragma once

#include "base/fault.h"

struct fault *error_slot(void);
#define error_set(...) fault_set(error_slot(), __VA_ARGS__)
/* Makes it the latest, and returns its code. */
int error_from(const struct fault *fault);
void error_describe_errno(int number, const char *doing);
int error_null(const char *argument);

/* "cannot DOING: the system's words". Inline, so that an analyser sees the sign of the result. */
static inline int error_from_errno(int number, const char *doing)
{
	error_describe_errno(number, doing);
	return -number;
}

/* Copies a size-prefixed struct of any release over a zeroed one of this release. */
int options_read(void *options, size_t size, const void *given, const char *type);
