/* The assertions, and the reading of error texts. Any process, any thread. */
#include "tests/system/harness/check.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/system/harness/process.h"

static _Thread_local char context[256];

void check_context(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(context, sizeof(context), format, arguments);
	va_end(arguments);
}

void check_fail(const char *file, int line, const char *format, ...)
{
	char message[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	fprintf(stderr, "%s:%d: %s: %s%s%s\n", file, line, process_label(), context,
		*context ? ": " : "", message);
	context[0] = '\0';
	process_fail();
}

void check_equal(const char *file, int line, const char *what, int64_t actual, int64_t expected)
{
	if (actual != expected)
		check_fail(file, line, "%s is %" PRId64 ", not %" PRId64, what, actual, expected);
}

static const char *result_name(int result)
{
	const char *name = result < 0 ? strerrorname_np(-result) : NULL;

	return name ? text_of("-%s", name) : text_of("%d", result);
}

void check_result(const char *file, int line, const char *call, int result, int code,
		  const char *const *words)
{
	if (result != code)
		check_fail(file, line, "%s returned %s, not %s: %s", call, result_name(result),
			   result_name(code), result < 0 ? rail_last_error() : "no error");
	if (result < 0)
		check_words(file, line, rail_last_error(), words);
}

void check_words(const char *file, int line, const char *text, const char *const *words)
{
	if (!*text)
		check_fail(file, line, "the text is empty");
	for (; *words; words++)
		if (!text_has(text, *words))
			check_fail(file, line, "\"%s\" is missing from \"%s\"", *words, text);
}

bool text_has(const char *text, const char *words)
{
	for (const char *at = text; (at = strstr(at, words)); at++)
		if ((at == text || !isalnum((unsigned char)at[-1])) &&
		    !isalnum((unsigned char)at[strlen(words)]))
			return true;
	return false;
}

uint64_t text_ranks(const char *text)
{
	uint64_t ranks = 0;

	while ((text = strstr(text, "rank"))) {
		bool several = text[4] == 's';

		text += several ? 5 : 4;
		while (text[0] == ' ' && isdigit((unsigned char)text[1])) {
			char *end;

			ranks |= BIT(strtoul(text, &end, 10) % 64);
			text = end;
			if (!several || *text != ',')
				break;
			text++;
		}
	}
	return ranks;
}

const char *text_of(const char *format, ...)
{
	static _Thread_local char texts[16][256];
	static _Thread_local unsigned next;
	char *text = texts[next++ % ARRAY_SIZE(texts)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(texts[0]), format, arguments);
	va_end(arguments);
	return text;
}

uint64_t now_ms(void)
{
	return clock_now_ns() / NS_PER_MS;
}

void sleep_ms(uint64_t ms)
{
	struct timespec left = clock_timespec(ms * NS_PER_MS);

	while (nanosleep(&left, &left) < 0 && errno == EINTR)
		;
}
