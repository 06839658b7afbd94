#include "tools/cli.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/fault.h"
#include "base/text.h"

void cli_error(const char *format, ...)
{
	char line[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	text_make_printable(line);
	fprintf(stderr, "railctl: %s\n", line);
}

/* Returns what follows the digits, or NULL. strtoull() alone would accept a sign. */
static const char *read_digits(const char *text, uint64_t *value)
{
	char *end;

	if (!isdigit((unsigned char)*text))
		return NULL;
	errno = 0;
	*value = strtoull(text, &end, 10);
	return errno ? NULL : end;
}

int cli_number(const char *flag, const char *text, uint64_t least, uint64_t most, uint64_t *value)
{
	uint64_t number = 0;
	const char *end = read_digits(text, &number);

	if (!end || *end || number < least || number > most) {
		cli_error("%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", flag,
			  least, most, text);
		return -EINVAL;
	}
	*value = number;
	return 0;
}

int cli_size(const char *flag, const char *text, uint64_t least, uint64_t most, uint64_t *bytes)
{
	static const char units[] = "KMGT";
	uint64_t number = 0, scale = 1;
	const char *end = read_digits(text, &number);
	const char *unit = end && *end ? strchr(units, toupper((unsigned char)*end)) : NULL;

	if (unit) {
		scale = BIT(10 * (unit - units + 1));
		end++;
	}
	if (!end || (*end && strcasecmp(end, "B") != 0 && strcasecmp(end, "iB") != 0) ||
	    number > most / scale || number * scale < least) {
		cli_error("%s takes a size such as 8, 4K or 64M, from %" PRIu64 " to %" PRIu64
			  "G, not '%s'",
			  flag, least, most / GIB, text);
		return -EINVAL;
	}
	*bytes = number * scale;
	return 0;
}

int cli_choice(const char *flag, const char *text, const char *const *choices, unsigned *index)
{
	struct fault accepted = { 0 };

	for (unsigned i = 0; choices[i]; i++) {
		if (strcmp(text, choices[i]) == 0) {
			*index = i;
			return 0;
		}
		fault_append(&accepted, "%s%s",
			     !i		      ? ""
			     : choices[i + 1] ? ", "
					      : " or ",
			     choices[i]);
	}
	cli_error("%s takes %s, not '%s'", flag, accepted.text, text);
	return -EINVAL;
}

int cli_bad_flag(int result, char **argv)
{
	const char letter[] = { '-', (char)optopt, '\0' };
	/* An unknown letter may sit inside a cluster, where optind has not moved on. */
	bool is_letter = result == '?' && optopt > 0 && optopt <= CHAR_MAX;
	const char *flag = is_letter ? letter : argv[optind - 1];

	cli_error("%s %s; see 'railctl %s --help'", flag,
		  result == ':' ? "needs a value" : "is not a known flag", argv[0]);
	return -EINVAL;
}
