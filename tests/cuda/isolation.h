/* Runs each case in a process of its own, since the driver reads its settings and faults once. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/clock.h"
#include "tests/cuda/support.h"

#define ISOLATED(body)                                          \
	{                                                       \
#body, run_isolated, NULL, NULL, (void *)(body) \
	}

#define assert_ok(call) check_ok(call, __FILE__, __LINE__)
#define assert_fault(call, expected, words) check_fault(call, expected, words, __FILE__, __LINE__)
#define await_true(condition)                                                                  \
	for (uint64_t deadline_ns = clock_now_ns() + 60 * NS_PER_S; !(condition); usleep(200)) \
	assert_true(clock_now_ns() < deadline_ns)

/* What the two assertions above report. */
extern struct fault last;

void run_isolated(void **body);
pid_t start_child(void (*body)(void));
/* Returns its wait status. */
int finish_child(pid_t child);

/* Returns the code. */
int check_ok(int code, const char *file, int line);
void check_fault(int code, int expected, const char *words, const char *file, int line);
uint32_t word_at(const uint32_t *device);
/* A cleared page that the GPU can reach at `*device`. */
uint32_t *pinned_page(const struct gpu *gpu, uint32_t **device);
