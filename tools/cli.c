#include "tools/cli.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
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

int cli_seconds(const char *flag, const char *text, double least, double most, uint64_t *ns)
{
	char *end;
	double seconds = strtod(text, &end);

	if (end == text || (*end && strcmp(end, "s") != 0) ||
	    !(seconds >= least && seconds <= most)) {
		cli_error("%s takes seconds from %g to %g, such as 10 or 0.5, not '%s'", flag,
			  least, most, text);
		return -EINVAL;
	}
	*ns = (uint64_t)llround(seconds * NS_PER_S);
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

bool cli_is_launched(void)
{
	static const char *const rank_variables[] = { "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK",
						      "PMIX_RANK", "SLURM_PROCID" };

	for (size_t i = 0; i < ARRAY_SIZE(rank_variables); i++)
		if (getenv(rank_variables[i]))
			return true;
	return false;
}
