/* The calling thread's latest failure, and the checks that every entry point shares. */
#pragma once

#include "base/fault.h"

struct fault *error_slot(void);
#define error_set(...) fault_set(error_slot(), __VA_ARGS__)
/* "cannot DOING: the system's words". */
int error_from_errno(int number, const char *doing);
int error_null(const char *argument);

/* Copies a size-prefixed struct of any release over a zeroed one of this release. */
int options_read(void *options, size_t size, const void *given, const char *type);
