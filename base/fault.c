#include "base/fault.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

#define RANKS_LISTED 16
#define LARGEST_ERRNO 4095

static PRINTF_LIKE(2, 0) void append(struct fault *fault, const char *format, va_list arguments)
{
	size_t used = strlen(fault->text);

	vsnprintf(fault->text + used, sizeof(fault->text) - used, format, arguments);
	text_make_printable(fault->text + used);
}

int fault_set(struct fault *fault, int code, const char *format, ...)
{
	va_list arguments;

	fault->code = code;
	fault->text[0] = '\0';
	va_start(arguments, format);
	append(fault, format, arguments);
	va_end(arguments);
	return code;
}

void fault_append(struct fault *fault, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	append(fault, format, arguments);
	va_end(arguments);
}

void fault_append_ranks(struct fault *fault, const uint32_t *ranks, size_t count)
{
	fault_append(fault, count == 1 ? "rank" : "ranks");
	for (size_t i = 0; i < MIN(count, RANKS_LISTED); i++)
		fault_append(fault, "%s %u", i ? "," : "", ranks[i]);
	if (count > RANKS_LISTED)
		fault_append(fault, " and %zu more", count - RANKS_LISTED);
}

int fault_import(struct fault *fault, const struct fault *foreign)
{
	memmove(fault, foreign, sizeof(*fault));
	fault->text[sizeof(fault->text) - 1] = '\0';
	text_make_printable(fault->text);
	if (fault->code >= 0 || fault->code < -LARGEST_ERRNO)
		fault->code = -EPROTO;
	return fault->code;
}
