#include "base/fault.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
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

/* Appends the ranks that come next, if any do. Returns their length in `text`. */
static size_t renumber_ranks(struct fault *fault, const char *text, const uint32_t *numbers,
			     size_t count)
{
	const char *lead = strncmp(text, "ranks ", 6) == 0 ? "ranks " : "rank ", *at = text;

	while (strncmp(at, lead, strlen(lead)) == 0 && isdigit((unsigned char)at[strlen(lead)])) {
		char *end;
		unsigned long rank = strtoul(at + strlen(lead), &end, 10);

		fault_append(fault, "%s%lu", lead, rank < count ? numbers[rank] : rank);
		at = end;
		lead = ", ";
	}
	return (size_t)(at - text);
}

void fault_append_renumbered(struct fault *fault, const char *text, const uint32_t *numbers,
			     size_t count)
{
	while (*text) {
		size_t length = renumber_ranks(fault, text, numbers, count);

		if (!length) {
			/* Word by word, which keeps characters whole and names as they are. */
			length = strcspn(text, " ");
			length += text[length] == ' ';
			fault_append(fault, "%.*s", (int)length, text);
		}
		text += length;
	}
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
