/* Assertions that work in the test process, in a rank and in a rank's threads and children. */
#pragma once

#include <railyard/rail.h>

#include "base/clock.h"
#include "base/util.h"

/* The bound on what should take a second at most. It leaves room for a loaded machine, and is far
 * below any timeout that could end the same wait. */
#define PROMPT_MS 5000L

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

#define FAIL(...) check_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))
#define CHECK_THAT(condition, ...) ((condition) ? (void)0 : FAIL(__VA_ARGS__))
#define CHECK_EQUAL(actual, expected) \
	check_equal(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))
/* A librail call returns zero. */
#define CHECK_OK(call) check_result(__FILE__, __LINE__, #call, call, 0, WORDS(NULL))
/* A librail call returns `code`, and its error has each of the words. */
#define CHECK_ERROR(call, code, ...) \
	check_result(__FILE__, __LINE__, #call, call, code, WORDS(__VA_ARGS__))
#define CHECK_WORDS(text, ...) check_words(__FILE__, __LINE__, text, WORDS(__VA_ARGS__))

#define AWAIT_WITHIN(limit_ms, condition)                                      \
	for (uint64_t await_start_ms = now_ms(); !(condition); watchdog_nap()) \
	CHECK_THAT(now_ms() - await_start_ms < (limit_ms), "%s stayed false", #condition)
#define AWAIT(condition) AWAIT_WITHIN(PROMPT_MS, condition)

_Noreturn void check_fail(const char *file, int line, const char *format, ...) PRINTF_LIKE(3, 4);
void check_equal(const char *file, int line, const char *what, int64_t actual, int64_t expected);
void check_result(const char *file, int line, const char *call, int result, int code,
		  const char *const *words);
void check_words(const char *file, int line, const char *text, const char *const *words);
/* Says what this thread is doing, for the report of a check that fails. */
void check_context(const char *format, ...) PRINTF_LIKE(1, 2);

/* Whole words only: "rank 3" is not in "rank 31", nor "int32" in "uint32". */
bool text_has(const char *text, const char *words);
/* A bit for each rank named as "rank 3" or "ranks 3, 5". */
uint64_t text_ranks(const char *text);
/* Valid for this thread's next fifteen calls. */
const char *text_of(const char *format, ...) PRINTF_LIKE(1, 2);

uint64_t now_ms(void);
void sleep_ms(uint64_t ms);
/* Sleeps briefly. In the test process, fails the case if a child has failed or time is up. */
void watchdog_nap(void);
