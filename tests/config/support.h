/* What the tests of this folder share: scratch files, a clean environment and namespaces. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/fault.h"

#define EXIT_SKIPPED 77

/* A NULL-terminated list of strings. */
#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })

#define assert_contains(text, part)                                      \
	do {                                                             \
		if (!strstr(text, part))                                 \
			fail_msg("\"%s\" is not in \"%s\"", part, text); \
	} while (0)

/* cmocka fixtures. A test starts inside an empty directory, with an empty environment. */
int scratch_setup(void **state);
int scratch_teardown(void **state);
/* An absolute path, valid for the next few calls. */
const char *scratch_path(const char *name);

void write_bytes(const char *path, const void *bytes, size_t count);
void write_text(const char *path, const char *text);
/* Valid until the next call. */
const char *read_text(const char *path);
/* Sets each NAME=VALUE. */
void export_all(const char *const *variables);
/* The program's exit status, or -1. */
int run_program(const char *const *argv);

/* Moves the process to an empty network and an empty /run, where no look-up can reach a name
 * server. False, after saying why, where user namespaces are forbidden. */
bool sandbox_enter(void);
