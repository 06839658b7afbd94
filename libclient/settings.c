#include "libclient/settings.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "ipc/control.h"
#include "libclient/error.h"

#define DEFAULT_TIMEOUT_S 600
#define LONGEST_TIMEOUT_S 1e9
#define DEFAULT_SLICE_MIB 256

/* An empty variable counts as unset. */
static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

static int refuse(const char *name, const char *accepted)
{
	return error_set(RAIL_ERR_ARGUMENT, "%s is \"%s\"; set it to %s", name, variable(name),
			 accepted);
}

static int read_switch(const char *name, const char *off, const char *on, bool *value)
{
	const char *text = variable(name);

	*value = text && strcasecmp(text, on) == 0;
	if (!text || *value || strcasecmp(text, off) == 0)
		return 0;
	return error_set(RAIL_ERR_ARGUMENT, "%s is \"%s\"; set it to %s or %s", name, text, on,
			 off);
}

/* False unless it is a number in range. The application's locale has no say in the decimal point.
 */
static bool read_number(const char *name, double least, double most, double *value)
{
	const char *text = variable(name);
	locale_t plain;
	char *end;

	if (!text)
		return true;
	plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
	*value = strtod_l(text, &end, plain);
	freelocale(plain);
	return !end[strspn(end, " \t\r")] && *value >= least && *value <= most;
}

int settings_read(struct settings *settings, const rail_attach_options *options)
{
	double weight = DEFAULT_WEIGHT, timeout_s = DEFAULT_TIMEOUT_S,
	       slice_mib = DEFAULT_SLICE_MIB;
	bool daemon_only;

	if (options->weight > MAX_WEIGHT)
		return error_set(RAIL_ERR_ARGUMENT, "the weight is %u; use 1 to %d",
				 options->weight, MAX_WEIGHT);
	if (!read_number("RAIL_WEIGHT", 1, MAX_WEIGHT, &weight) || weight != (uint32_t)weight)
		return refuse("RAIL_WEIGHT", "a whole number from 1 to 10000");
	if (!read_number("RAIL_TIMEOUT", 0.001, LONGEST_TIMEOUT_S, &timeout_s))
		return refuse("RAIL_TIMEOUT", "a number of seconds, such as 30 or 0.5");
	if (!read_number("RAIL_SLICE_MIB", 0.25, MIB, &slice_mib))
		return refuse("RAIL_SLICE_MIB", "a number from 0.25 to 1048576");
	if (read_switch("RAIL_EXACT", "0", "1", &settings->exact) < 0 ||
	    read_switch("RAIL_PROGRESS", "auto", "daemon", &daemon_only) < 0)
		return RAIL_ERR_ARGUMENT;
	settings->job = options->job && *options->job ? options->job : variable("RAIL_JOB");
	settings->is_unnamed = !settings->job;
	if (!settings->job)
		settings->job = program_invocation_short_name;
	settings->weight = options->weight ? options->weight : (uint32_t)weight;
	settings->claims = !daemon_only;
	settings->timeout_ns = (uint64_t)(timeout_s * NS_PER_S);
	settings->slice_bytes = (uint64_t)(slice_mib * MIB);
	return 0;
}
