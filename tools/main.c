/* railctl: picks the command. Every command runs on one thread. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli.h"

static const struct command {
	const char *name, *summary; /* one without a summary is not for people */
	int (*main)(int argc, char **argv);
} commands[] = {
	{ "run", "launch a program's ranks, with private daemons", run_main },
	{ "bench", "time and check an operation; a program for 'run' to launch", bench_main },
	{ "replay", "run Chakra traces; a program for 'run' to launch", replay_main },
	{ "status", "show what a daemon is doing", status_main },
	{ "why", "say why a job is stuck or has failed", why_main },
	{ "trace", "record a running job, for Perfetto and as Chakra traces", trace_main },
	{ "top", "watch jobs and rails live", top_main },
	{ "events", "follow what happens on the node", events_main },
	{ "metrics", "print metrics for Prometheus", metrics_main },
	{ "topo", "show or draw the links between nodes and GPUs, or check a file", topo_main },
	{ "plan", "show the trees, shares and predicted rate of an operation", plan_main },
	{ "set", "change weights, caps and quotas under running jobs", set_main },
	{ "reload", "have the daemon read its config again", reload_main },
	{ "upgrade", "replace the daemon under running jobs", upgrade_main },
	{ "drain", "refuse new jobs, and wait for the current ones", drain_main },
	{ "doctor", "check this node, or the way to a peer", doctor_main },
	{ "keygen", "make a cluster key", keygen_main },
	{ "lease", "reserve QPs for a program that drives a NIC itself", lease_main },
	{ "errand", NULL, errand_main },
};

static void print_usage(FILE *to)
{
	fputs("Usage: railctl COMMAND [FLAG]...\n"
	      "Launch, measure and inspect Railyard jobs.\n\n",
	      to);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (commands[i].summary)
			fprintf(to, "  %-8s %s\n", commands[i].name, commands[i].summary);
	fputs("\n'railctl COMMAND --help' lists a command's flags, and 'railctl --version' prints\n"
	      "the release. To try it:\n\n"
	      "  railctl run -n 4 --nodes 2 -- railctl bench allreduce -b 8 -e 1M -f 4\n",
	      to);
}

static int dispatch(int argc, char **argv)
{
	if (argc < 1) {
		print_usage(stderr);
		return EXIT_USAGE;
	}
	if (!strcmp(argv[0], "--help") || !strcmp(argv[0], "-h") || !strcmp(argv[0], "help")) {
		print_usage(stdout);
		return EXIT_SUCCESS;
	}
	if (!strcmp(argv[0], "--version")) {
		puts("railctl " RAILYARD_VERSION);
		return EXIT_SUCCESS;
	}
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcmp(argv[0], commands[i].name))
			return commands[i].main(argc, argv);
	cli_error("'%s' is not a command; see 'railctl --help'", argv[0]);
	return EXIT_USAGE;
}

int main(int argc, char **argv)
{
	int status;

	opterr = 0;
	status = dispatch(argc - 1, argv + 1);
	if (status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
		cli_error("could not write to standard output");
		return EXIT_FAILURE;
	}
	return status;
}
