/* The reading of a command's flags, which takes those that several commands have. */
#pragma once

#include <getopt.h>

#include "base/util.h"

/* The reader takes these itself, where a command lists them. */
enum {
	FLAG_DIR = 256,
	FLAG_TIMEOUT,
	FLAG_JSON,
	FLAG_OWN, /* the first that a command may use */
};

/* clang-format off */
#define HELP_FLAG { "help", no_argument, NULL, 'h' }
#define JSON_FLAG { "json", no_argument, NULL, FLAG_JSON }
#define DIR_FLAG { "dir", required_argument, NULL, FLAG_DIR }
#define SHARED_FLAGS DIR_FLAG, { "timeout", required_argument, NULL, FLAG_TIMEOUT }, HELP_FLAG
/* clang-format on */

#define DIR_USAGE                                                                        \
	"  --dir DIR           the daemon's directory [$RAIL_DIR, then /run/railyard,\n" \
	"                      then that of this user's own daemon]\n"
#define SHARED_USAGE DIR_USAGE "  --timeout SECONDS   how long to wait for an answer [3]\n"

struct flag_reader {
	const char *usage, *more_usage; /* the second may be NULL */
	const char *letters;
	const struct option *flags;
	bool takes_words; /* besides flags; they end up at argv[optind] */

	const char *dir;    /* or NULL */
	unsigned timeout_s; /* starts as the command's default, or zero for the usual one */
	bool as_json;
	bool is_finished; /* by --help or a mistake: the command returns `exit_status` */
	int exit_status;
};

/* The next of the command's own flags, with its value in `optarg`; or zero if there is none. */
int flags_next(struct flag_reader *reader, int argc, char **argv);
