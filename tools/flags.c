#include "tools/flags.h"

#include <stdio.h>
#include <stdlib.h>

#include "tools/cli.h"
#include "tools/status/query.h"

static int finish(struct flag_reader *reader, int exit_status)
{
	reader->is_finished = true;
	reader->exit_status = exit_status;
	return 0;
}

/* Explains the '?' or ':' that getopt_long() just returned. */
static void explain_bad_flag(int result, char **argv)
{
	const char letter[] = { '-', (char)optopt, '\0' };
	/* An unknown letter may sit inside a cluster, where optind has not moved on. */
	bool is_letter = result == '?' && optopt > 0 && optopt <= CHAR_MAX;
	const char *flag = is_letter ? letter : argv[optind - 1];

	cli_error("%s %s; see 'railctl %s --help'", flag,
		  result == ':' ? "needs a value" : "is not a known flag", argv[0]);
}

int flags_next(struct flag_reader *reader, int argc, char **argv)
{
	uint64_t timeout_s;
	int flag;

	if (!reader->timeout_s)
		reader->timeout_s = STATUS_TIMEOUT_S;
	while ((flag = getopt_long(argc, argv, reader->letters, reader->flags, NULL)) != -1) {
		switch (flag) {
		case FLAG_DIR:
			reader->dir = optarg;
			break;
		case FLAG_TIMEOUT:
			if (cli_number("--timeout", optarg, 1, 3600, &timeout_s) < 0)
				return finish(reader, EXIT_USAGE);
			reader->timeout_s = (unsigned)timeout_s;
			break;
		case FLAG_JSON:
			reader->as_json = true;
			break;
		case 'h':
			printf("%s%s", reader->usage, reader->more_usage ?: "");
			return finish(reader, EXIT_SUCCESS);
		case '?':
		case ':':
			explain_bad_flag(flag, argv);
			return finish(reader, EXIT_USAGE);
		default:
			return flag;
		}
	}
	if (optind == argc || reader->takes_words)
		return 0;
	cli_error("%s takes no '%s'; name a directory with --dir, or see 'railctl %s --help'",
		  argv[0], argv[optind], argv[0]);
	return finish(reader, EXIT_USAGE);
}
