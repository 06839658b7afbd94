/* Included ahead of each file of gpu/kernels/, so that its kernels announce their host builds. */
#pragma once

#include <stddef.h>

#include "gpu/kernel.h"

void add_built_in_kernel(const char *name, host_kernel *kernel, size_t argument_bytes);

#undef KERNEL
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type. */
#define KERNEL(name, type)                                                       \
	static void name##_body(struct grid_thread self, const type *arguments); \
	static void name(struct grid_thread self, const void *arguments)         \
	{                                                                        \
		name##_body(self, arguments);                                    \
	}                                                                        \
	__attribute__((constructor)) static void name##_announce(void)           \
	{                                                                        \
		add_built_in_kernel(#name, name, sizeof(type));                  \
	}                                                                        \
	static void name##_body(struct grid_thread self, const type *arguments)
/* NOLINTEND(bugprone-macro-parentheses) */
