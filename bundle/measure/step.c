/* Failures, statistics and the lines that the report reads. */
#include "bundle/measure/step.h"

#include <railyard/rail.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "bundle/lines.h"

bool quick, by_daemon, two_gpus, silent;
struct fault step_fault;

/* The driver's exit handlers would wait for kernels that are waiting for this process. */
void step_fail(const char *format, ...)
{
	char text[2 * FAULT_TEXT_BYTES];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, FAILURE_PREFIX "%s\n", text);
	_exit(EXIT_FAILURE);
}

int must(int result)
{
	if (result < 0)
		step_fail("%s", step_fault.text);
	return result;
}

int must_rail(int result)
{
	if (result < 0)
		step_fail("%s", rail_last_error());
	return result;
}

static int by_value(const void *left, const void *right)
{
	const double *a = left, *b = right;

	return (*a > *b) - (*a < *b);
}

double median(double *samples, size_t count)
{
	qsort(samples, count, sizeof(*samples), by_value);
	return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

double microseconds_since(uint64_t start_ns)
{
	return (double)(clock_now_ns() - start_ns) / NS_PER_US;
}

void await_word(const uint32_t *word, uint32_t value)
{
	const uint64_t deadline_ns = clock_now_ns() + 60 * NS_PER_S;

	for (unsigned looks = 1; __atomic_load_n(word, __ATOMIC_ACQUIRE) != value; looks++) {
		if (looks % 65536)
			continue;
		if (clock_now_ns() > deadline_ns)
			step_fail("the GPU did not write %u to host memory within a minute", value);
		sched_yield();
	}
}

static void report(json_t *result, const char *format, va_list arguments)
{
	char *line;

	if (json_object_set_new(result, "name", json_vsprintf(format, arguments)) < 0)
		step_fail("the result '%s' is not finite, or not text", format);
	line = json_dumps(result, JSON_COMPACT | RESULT_PRECISION);
	if (!line)
		step_fail("out of memory");
	if (!silent)
		dprintf(STDOUT_FILENO, RESULT_PREFIX "%s\n", line);
	free(line);
	json_decref(result);
}

void report_figure(double value, const char *unit, struct goal goal, const char *format, ...)
{
	json_t *result = json_pack("{s:f,s:s}", "value", value, "unit", unit);
	va_list arguments;

	if (goal.below > 0)
		json_object_update_new(result, json_pack("{s:f,s:b}", "goal_below", goal.below,
							 "met", value < goal.below));
	if (goal.at_least > 0)
		json_object_update_new(result,
				       json_pack("{s:f,s:b}", "goal_at_least", goal.at_least, "met",
						 value >= goal.at_least));
	va_start(arguments, format);
	report(result, format, arguments);
	va_end(arguments);
}

void report_answer(bool holds, const char *note, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	report(json_pack("{s:b,s:b,s:s*}", "value", holds, "met", holds, "note", note), format,
	       arguments);
	va_end(arguments);
}

void report_fact(const char *text, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	report(json_pack("{s:s}", "value", text), format, arguments);
	va_end(arguments);
}
