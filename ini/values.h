/* The text of a setting's value: numbers with units, and words. Letter case never matters. */
#pragma once

#include <sched.h>

#include "base/fault.h"

#define NO_BREAK_SPACE "\xc2\xa0"
#define MAX_COUNT 1000000
#define MAX_BYTES BIT(50)
#define MAX_BITS_PER_S UINT64_C(100000000000000)

enum quantity {
	QUANTITY_COUNT,
	QUANTITY_BYTES,
	QUANTITY_BITS_PER_S,
	QUANTITY_NS,
};

struct config_range {
	enum quantity quantity;
	uint64_t least, most;
	const char *zero_word; /* if not NULL, zero is allowed too, and this is its name */
};

/* On failure the fault reads "expected ...", with what is accepted. */
int config_parse_number(const char *text, const struct config_range *range, uint64_t *value,
			struct fault *fault);
/* 1 for yes, true, on and 1; 0 for their opposites; otherwise -EINVAL. */
int config_parse_boolean(const char *text);
/* The kernel's form, as in "0-3,8". */
bool config_parse_cpus(const char *text, cpu_set_t *cpus);

/* These two work in place and return the start of what is left. */
char *config_trim(char *text);
/* Trims, then removes one pair of quotes. NULL if a quote is opened and not closed at the end. */
char *config_unquote(char *text);
