/* Fails the Nth allocation or system call of a daemon or a rank, for every N.  */
#include <fnmatch.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/failing/story.h"

#define AT_ONCE 4 /* cases mostly wait */
#define BATCH 32

/* An upgrade forgets the heap, so the daemons that are to show leaks have none. */
static const struct subject subjects[] = {
	{ "gatherer", 0, ACT_START | ACT_JOB | ACT_END, 0 },
	{ "joiner", 1, ACT_JOB | ACT_END, 0 },
	{ "status", 0, ACT_STATUS, ACT_STATUS },
	{ "upgrade", 0, ACT_UPGRADE | ACT_END, ACT_UPGRADE },
	{ "library", -1, ACT_JOB | ACT_UPGRADE | ACT_END, ACT_UPGRADE },
};

static struct {
	uint64_t from, to, sample;
	bool by_place, is_verbose;
	const char *pattern;
} flags = { .from = 1, .to = UINT64_MAX, .pattern = "*" };

struct slot {
	struct story story;
	pid_t pid;
	FILE *log;
};

struct row {
	char name[64];
	struct slot *slots;
	unsigned running;
	uint64_t cases, failed_jobs, wrong;
	bool is_past_the_end; /* a case has made fewer calls than its N */
};

static void launch(struct row *row, const struct story *story)
{
	struct slot *slot = row->slots;
	pid_t pid;

	while (slot->pid)
		slot++;
	*slot = (struct slot){ *story, .log = tmpfile() };
	fflush(stdout);
	pid = slot->log ? fork() : -1;
	if (pid < 0) {
		perror("cannot start a case");
		exit(EXIT_FAILURE);
	}
	if (!pid) {
		dup2(fileno(slot->log), STDOUT_FILENO);
		dup2(fileno(slot->log), STDERR_FILENO);
		closefrom(STDERR_FILENO + 1);
		_exit(story_tell(&slot->story));
	}
	slot->pid = pid;
	row->running++;
}

static void show_log(FILE *log)
{
	char *line = NULL;
	size_t room = 0;

	rewind(log);
	while (getline(&line, &room, log) > 0)
		printf("    %.*s", flags.is_verbose ? INT32_MAX : 400, line);
	printf("\n");
	free(line);
}

static const struct story *collect(struct row *row)
{
	struct slot *slot = row->slots;
	int status;
	pid_t pid = wait(&status);

	while (slot->pid != pid)
		slot++;
	if (status || flags.is_verbose) {
		printf("%s: --call %" PRIu64 "%s %s\n", status ? "WRONG" : "right",
		       slot->story.terms.first, flags.by_place ? " --places" : "", row->name);
		show_log(slot->log);
	}
	row->wrong += status != 0;
	row->cases += MAX(slot->story.cases, (uint64_t)(status != 0));
	row->failed_jobs += slot->story.has_failed_job;
	row->is_past_the_end |= !status && slot->story.cases <= slot->story.more;
	fclose(slot->log);
	slot->pid = 0;
	row->running--;
	return &slot->story;
}

/* Threads make the count vary a little, so a whole row goes on until a case finds no Nth call. */
static void run_row(struct row *row, struct story story, uint64_t calls)
{
	uint64_t batch = story.subject->counted == ACT_STATUS && !flags.sample && !flags.by_place
				 ? BATCH
				 : 1;
	uint64_t step = flags.sample ? div_round_up(MAX(calls, 1), flags.sample) : batch;
	uint64_t last = flags.sample ? calls : MIN(flags.to, 2 * calls + 1);

	row->is_past_the_end = false;
	story.terms.first = flags.from + (step - batch) * (story.terms.persists ? 1 : 2) / 3;
	for (; story.terms.first <= last && !(row->is_past_the_end && story.terms.first > calls);
	     story.terms.first += step) {
		if (row->running == AT_ONCE)
			collect(row);
		story.more = MIN(batch - 1, last - story.terms.first);
		launch(row, &story);
	}
	while (row->running)
		collect(row);
	printf("%-32s %5" PRIu64 " calls, %5" PRIu64 " cases, %4" PRIu64 " failed the job, %" PRIu64
	       " wrong\n",
	       row->name, calls, row->cases, row->failed_jobs, row->wrong);
}

/* A first run, in which nothing fails, counts the calls. */
static void run_subject(const struct subject *subject, enum call_kind kind, struct slot *slots,
			struct row *total)
{
	struct story clean = { subject, .terms = { .kind = kind, .by_place = flags.by_place } };

	for (int persists = 0; persists < 2; persists++) {
		struct row row = { .slots = slots };

		snprintf(row.name, sizeof(row.name), "%s/%s/%s", subject->name,
			 kind == ALLOCATIONS ? "allocations" : "calls",
			 persists ? "persistently" : "once");
		if (fnmatch(flags.pattern, row.name, 0))
			continue;
		if (!clean.calls) {
			launch(&row, &clean);
			clean = *collect(&row);
		}
		clean.terms.persists = persists;
		if (!row.wrong)
			run_row(&row, (struct story){ subject, clean.terms, .allowed = clean.left },
				clean.calls);
		total->cases += row.cases;
		total->wrong += row.wrong;
	}
}

static bool read_flags(int argc, char **argv)
{
	static const struct option options[] = {
		{ "call", required_argument, NULL, 'c' },
		{ "sample", required_argument, NULL, 's' },
		{ "places", no_argument, NULL, 'p' },
		{ "verbose", no_argument, NULL, 'v' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};

	for (int flag; (flag = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		char *end = "";

		flags.by_place |= flag == 'p';
		flags.is_verbose |= flag == 'v';
		if (flag == 's')
			flags.sample = strtoull(optarg, &end, 10);
		if (flag == 'c')
			flags.from = flags.to = strtoull(optarg, &end, 10);
		if (flag == 'c' && *end == '-')
			flags.to = strtoull(end + 1, &end, 10);
		if (flag == '?' || flag == 'h' || *end || !flags.from)
			return false;
	}
	if (optind < argc)
		flags.pattern = argv[optind++];
	return optind == argc;
}

int main(int argc, char **argv)
{
	struct slot *slots = mmap(NULL, AT_ONCE * sizeof(*slots), PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct row total = { .cases = 0 };

	if (!read_flags(argc, argv) || slots == MAP_FAILED) {
		fprintf(stderr,
			"usage: failing [--call N[-M] | --sample COUNT] [--places] "
			"[--verbose] [ROWS]\n"
			"ROWS is a shell pattern, such as 'library/*/once', over\n"
			"SUBJECT/{allocations,calls}/{once,persistently}; docs/testing.md has "
			"the subjects\n");
		return 2;
	}
	for (size_t i = 0; i < ARRAY_SIZE(subjects); i++)
		for (enum call_kind kind = 0; kind < CALL_KINDS; kind++)
			run_subject(&subjects[i], kind, slots, &total);
	printf("%" PRIu64 " cases, %" PRIu64 " wrong\n", total.cases, total.wrong);
	if (!total.cases)
		fprintf(stderr, "failing: no row or call is so named; see --help\n");
	return total.wrong || !total.cases ? EXIT_FAILURE : EXIT_SUCCESS;
}
