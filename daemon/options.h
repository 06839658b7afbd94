/* raild's command line, taken apart but not yet interpreted. Strings point into argv. */
#pragma once

#include "base/fault.h"

#define MAX_ASSIGNMENTS 128

struct assignment {
	const char *flag;    /* "--set", "--listen" or "--key-file" */
	const char *setting; /* the one that the flag stands for; NULL for --set */
	const char *argument;
};

struct options {
	const char *dir, *config_file; /* NULL when not given */
	struct assignment assignments[MAX_ASSIGNMENTS];
	size_t assignment_count;
};

/* Zero, CONFIG_HELP_SHOWN after printing the help or the version, or an error. */
int options_parse(struct options *options, int argc, char **argv, struct fault *fault);
