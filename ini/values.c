/* Numbers with units, in exact integer arithmetic and whatever the locale. Keeps no state. */
#include "ini/values.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"

#define KILO UINT64_C(1000)
#define MEGA (KILO * KILO)
#define GIGA (KILO * MEGA)
#define TERA (KILO * GIGA)
#define TIB (KIB * GIB)

struct unit {
	const char *name;
	uint64_t factor;
};

static const struct unit count_units[] = { { "", 1 }, { 0 } };

static const struct unit byte_units[] = {
	{ "", 1 },	{ "B", 1 },	{ "KiB", KIB }, { "MiB", MIB }, { "GiB", GIB },
	{ "TiB", TIB }, { "K", KIB },	{ "M", MIB },	{ "G", GIB },	{ "T", TIB },
	{ "kB", KILO }, { "MB", MEGA }, { "GB", GIGA }, { "TB", TERA }, { 0 },
};

/* No "gbps": tc reads it as bytes and most people as bits. */
static const struct unit rate_units[] = {
	{ "kbit", KILO },   { "mbit", MEGA },	{ "gbit", GIGA },
	{ "tbit", TERA },   { "kbit/s", KILO }, { "mbit/s", MEGA },
	{ "gbit/s", GIGA }, { "tbit/s", TERA }, { 0 },
};

static const struct unit time_units[] = {
	{ "ms", NS_PER_MS },	{ "s", NS_PER_S },	  { "min", 60 * NS_PER_S },
	{ "m", 60 * NS_PER_S }, { "h", 3600 * NS_PER_S }, { 0 },
};

static const struct {
	const char *noun, *hint;
	const struct unit *units;
} quantities[] = {
	[QUANTITY_COUNT] = { "a whole number", "", count_units },
	[QUANTITY_BYTES] = { "a size", ", such as 64MiB or 4G", byte_units },
	[QUANTITY_BITS_PER_S] = { "a rate", " in kbit, mbit, gbit or tbit, such as 2.5gbit",
				  rate_units },
	[QUANTITY_NS] = { "a duration", " in ms, s, min or h, such as 30s", time_units },
};

/* Appends the digits at *text to *number, and returns ten to the power of how many there were.
 * Zero if there were none, or too many. */
static uint64_t take_digits(const char **text, uint64_t *number)
{
	uint64_t scale = 1;

	for (; isdigit((unsigned char)**text); ++*text)
		if (__builtin_mul_overflow(*number, 10, number) ||
		    __builtin_add_overflow(*number, **text - '0', number) ||
		    __builtin_mul_overflow(scale, 10, &scale))
			return 0;
	return scale > 1 ? scale : 0;
}

static bool parse_quantity(const char *text, enum quantity quantity, uint64_t *value)
{
	uint64_t digits = 0, divisor = 1;

	if (!take_digits(&text, &digits))
		return false;
	if (*text == '.') {
		text++;
		divisor = take_digits(&text, &digits);
		if (!divisor)
			return false;
	}
	text += strspn(text, " \t");

	for (const struct unit *unit = quantities[quantity].units; unit->name; unit++) {
		unsigned __int128 scaled = (unsigned __int128)digits * unit->factor / divisor;

		if (strcasecmp(text, unit->name) != 0)
			continue;
		*value = (uint64_t)scaled;
		/* "1.000" may mean a thousand, and a tiny value must not turn into "never". */
		return scaled <= UINT64_MAX && (divisor == 1 || unit->factor > 1) &&
		       (scaled || !digits);
	}
	return false;
}

/* In the largest unit that divides it. The first unit divides every bound. */
static void append_bound(struct fault *fault, enum quantity quantity, uint64_t value)
{
	const struct unit *best = quantities[quantity].units;

	for (const struct unit *unit = best; unit->name; unit++)
		if (value && unit->factor > best->factor && value % unit->factor == 0)
			best = unit;
	fault_append(fault, "%" PRIu64 "%s", value / best->factor, best->name);
}

int config_parse_number(const char *text, const struct config_range *range, uint64_t *value,
			struct fault *fault)
{
	uint64_t parsed = 0;

	if (range->zero_word && (!strcasecmp(text, range->zero_word) || !strcmp(text, "0"))) {
		*value = 0;
		return 0;
	}
	if (parse_quantity(text, range->quantity, &parsed) && parsed <= range->most &&
	    (parsed >= range->least || (!parsed && range->zero_word))) {
		*value = parsed;
		return 0;
	}

	fault_set(fault, -EINVAL, "expected ");
	if (range->zero_word)
		fault_append(fault, "%s, or ", range->zero_word);
	fault_append(fault, "%s from ", quantities[range->quantity].noun);
	append_bound(fault, range->quantity, range->least);
	fault_append(fault, " to ");
	append_bound(fault, range->quantity, range->most);
	fault_append(fault, "%s", quantities[range->quantity].hint);
	return -EINVAL;
}

int config_parse_boolean(const char *text)
{
	static const char *const words[] = { "no", "yes", "false", "true", "off", "on", "0", "1" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (!strcasecmp(text, words[i]))
			return (int)(i % 2);
	return -EINVAL;
}

bool config_parse_cpus(const char *text, cpu_set_t *cpus)
{
	CPU_ZERO(cpus);
	do {
		uint64_t first = 0, last = 0;

		if (!take_digits(&text, &first))
			return false;
		if (*text != '-')
			last = first;
		else if (text++, !take_digits(&text, &last))
			return false;
		if (first > last || last >= CPU_SETSIZE)
			return false;
		for (; first <= last; first++)
			CPU_SET(first, cpus);
	} while (*text++ == ',');
	return !text[-1];
}

char *config_trim(char *text)
{
	size_t length;

	while (isspace((unsigned char)*text))
		text++;
	length = strlen(text);
	while (length && isspace((unsigned char)text[length - 1]))
		text[--length] = '\0';
	return text;
}

char *config_unquote(char *text)
{
	size_t length;

	text = config_trim(text);
	if (*text != '"' && *text != '\'')
		return text;
	length = strlen(text);
	if (length < 2 || text[length - 1] != *text)
		return NULL;
	text[length - 1] = '\0';
	return text + 1;
}
