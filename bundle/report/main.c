/* gpu-report: the bundle's one command. It chooses the steps, runs them and writes the results. */
#include <dirent.h>
#include <err.h>
#include <fnmatch.h>
#include <ftw.h>
#include <getopt.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "bundle/lines.h"
#include "bundle/report/steps.h"
#include "bundle/report/table.h"
#include "gpu/device.h"

/* Ending a process that is stuck in the driver can take ten seconds more. */
#define DEFAULT_SECONDS 285
#define MOST_SECONDS 86400
#define EXIT_USAGE 2
#define MACHINE_LIMIT_NS (40 * NS_PER_S)
#define CHECKS_PERCENT 60
#define ONE_CHECK_PERCENT 35
#define MOST_CHECKS 64
#define MOST_CHECKS_AT_ONCE 4
#define CORES_PER_CHECK 2

static const char usage[] =
	"Usage: run [FLAG]...\n"
	"Check Railyard's GPU paths on this host, with private daemons, and then measure them.\n"
	"\n"
	"  -o, --output DIR    for results.txt, results.json and the logs [gpu-results]\n"
	"  --only PATTERN      run the steps whose names match, such as 'check-*'\n"
	"  --seconds N         the time for all the steps together [285]\n"
	"  --quick             one short check, and measurements too small to mean much\n"
	"\n"
	"The exit status is 0 if every step ran and passed, whether or not goals were met.\n";

struct options {
	const char *output, *only;
	uint64_t seconds;
	bool quick;
};

enum placement {
	ALONE,
	JOB_ON_ONE_GPU,
	JOB_ON_TWO_GPUS,
};

static const struct measurement {
	const char *name, *title, *step;
	unsigned limit_s;
	enum placement placement;
	bool by_daemon;
} measurements[] = {
	{ "import", "Imported memory", "import", 15, ALONE, false },
	{ "memfd", "Shared host memory", "memfd", 15, ALONE, false },
	{ "dmabuf", "dma-buf", "dmabuf", 15, ALONE, false },
	{ "slice", "Two contexts on one GPU", "slice", 15, ALONE, false },
	{ "neighbours", "Latency beside another process", "neighbours", 20, ALONE, false },
	{ "reduce", "The reduce kernel against a copy", "reduce", 20, ALONE, false },
	{ "allreduce-streams", "32 KiB all-reduce on the callers' streams, one GPU", "allreduce",
	  20, JOB_ON_ONE_GPU, false },
	{ "allreduce-daemon", "32 KiB all-reduce by the daemon, one GPU", "allreduce", 20,
	  JOB_ON_ONE_GPU, true },
	{ "allreduce-streams-2", "32 KiB all-reduce on the callers' streams, two GPUs", "allreduce",
	  20, JOB_ON_TWO_GPUS, false },
	{ "allreduce-daemon-2", "32 KiB all-reduce by the daemon, two GPUs", "allreduce", 20,
	  JOB_ON_TWO_GPUS, true },
	{ "signals", "Signals from kernels, one GPU", "signals", 20, JOB_ON_ONE_GPU, false },
	{ "signals-2", "Signals from kernels, two GPUs", "signals", 20, JOB_ON_TWO_GPUS, false },
	{ "sweep", "All-reduce by size, one GPU", "sweep", 40, JOB_ON_ONE_GPU, false },
	{ "sweep-2", "All-reduce by size, two GPUs", "sweep", 40, JOB_ON_TWO_GPUS, false },
};

static _Noreturn void give_up(const char *what, const char *path)
{
	err(EXIT_FAILURE, "cannot %s %s", what, path);
}

static uint64_t read_seconds(const char *text)
{
	char *end;
	long seconds = strtol(text, &end, 10);

	if (*end || seconds < 1 || seconds > MOST_SECONDS)
		errx(EXIT_USAGE, "--seconds takes a number from 1 to %d", MOST_SECONDS);
	return (uint64_t)seconds;
}

static struct options read_options(int argc, char **argv)
{
	static const struct option flags[] = {
		{ "output", required_argument, NULL, 'o' },
		{ "only", required_argument, NULL, 'p' },
		{ "seconds", required_argument, NULL, 's' },
		{ "quick", no_argument, NULL, 'q' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct options options = { "gpu-results", "*", DEFAULT_SECONDS, false };

	for (int flag; (flag = getopt_long(argc, argv, "o:h", flags, NULL)) != -1;) {
		if (flag == 'o') {
			options.output = optarg;
		} else if (flag == 'p') {
			options.only = optarg;
		} else if (flag == 'q') {
			options.quick = true;
		} else if (flag == 's') {
			options.seconds = read_seconds(optarg);
		} else {
			fputs(usage, flag == 'h' ? stdout : stderr);
			exit(flag == 'h' ? EXIT_SUCCESS : EXIT_USAGE);
		}
	}
	if (optind < argc) {
		fputs(usage, stderr);
		exit(EXIT_USAGE);
	}
	return options;
}

/* From here on the working directory is the bundle's, whose paths are short and plain. */
static void enter_bundle(void)
{
	char *path = realpath("/proc/self/exe", NULL);

	if (!path)
		give_up("resolve", "/proc/self/exe");
	*strrchr(path, '/') = '\0';
	if (chdir(path) < 0 || chdir("..") < 0)
		give_up("enter", path);
	free(path);
}

static void set_path(const char *variable, const char *relative)
{
	char *path = realpath(relative, NULL);

	if (!path || setenv(variable, path, 1) < 0)
		give_up("find the bundle's", relative);
	free(path);
}

/* No setting of the user's may lead a step to the host's own daemon, or change what is measured. */
static void set_environment(const char *scratch)
{
	for (char **entry = environ; *entry;) {
		char *name = strndup(*entry, strcspn(*entry, "="));

		if (name && strncmp(name, "RAIL_", strlen("RAIL_")) == 0 && strchr(*entry, '=')) {
			unsetenv(name);
			entry = environ;
		} else {
			entry++;
		}
		free(name);
	}
	set_path("RAILD", "bin/raild");
	set_path("RAILCTL", "bin/railctl");
	set_path("TMPDIR", scratch);
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

/* Each program in checks/ is one. */
static size_t list_checks(const struct options *options, struct step *steps)
{
	static char paths[MOST_CHECKS][sizeof("checks/") + NAME_MAX];
	struct dirent **entries;
	int found = scandir("checks", &entries, is_visible, alphasort);
	size_t count = 0;

	if (found > MOST_CHECKS)
		errno = E2BIG;
	if (found < 0 || found > MOST_CHECKS)
		give_up("list the bundle's", "checks");
	for (int i = 0; i < found; i++) {
		struct step *step = &steps[count];

		*step = (struct step){ .argv = { paths[i] },
				       .limit_ns = options->seconds * NS_PER_S / 100 *
						   ONE_CHECK_PERCENT };
		snprintf(paths[i], sizeof(paths[i]), "checks/%s", entries[i]->d_name);
		snprintf(step->name, sizeof(step->name), "check-%.50s", entries[i]->d_name);
		text_make_printable(step->name);
		if (options->quick && strcmp(entries[i]->d_name, "fold_kernels") == 0) {
			step->argv[1] = "driver";
			step->argv[2] = "*edges";
		} else if (options->quick) {
			step->skipped_because = "not in a quick run";
		}
		count += fnmatch(options->only, step->name, 0) == 0;
		free(entries[i]);
	}
	free(entries);
	return count;
}

static size_t list_measurements(const struct options *options, struct step *steps)
{
	static const char *const job[] = { "bin/railctl", "run", "-n", "2", "--nodes", "1", "--" };
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(measurements); i++) {
		const struct measurement *what = &measurements[i];
		struct step *step = &steps[count];
		const char **word = step->argv;

		*step = (struct step){ .title = what->title, .limit_ns = what->limit_s * NS_PER_S };
		snprintf(step->name, sizeof(step->name), "%s", what->name);
		if (options->seconds > DEFAULT_SECONDS)
			step->limit_ns = step->limit_ns / DEFAULT_SECONDS * options->seconds;
		if (what->placement != ALONE)
			word = mempcpy(word, job, sizeof(job));
		*word++ = "bin/gpu-measure";
		*word++ = what->step;
		if (options->quick)
			*word++ = "--quick";
		if (what->by_daemon)
			*word++ = "--by-daemon";
		if (what->placement == JOB_ON_TWO_GPUS)
			*word++ = "--two-gpus";
		count += fnmatch(options->only, step->name, 0) == 0;
	}
	return count;
}

static void skip_those_of_two_gpus(struct step *steps, size_t count)
{
	for (size_t i = 0; i < count; i++)
		for (const char **word = steps[i].argv; *word; word++)
			if (strcmp(*word, "--two-gpus") == 0)
				steps[i].skipped_because = "this host has one GPU";
}

/* Returns false, having said why, if there is no GPU to go on with. */
static bool find_gpus(struct report *report, uint64_t deadline_ns)
{
	struct step step = { .name = "machine",
			     .argv = { "bin/gpu-measure", "machine" },
			     .limit_ns = MACHINE_LIMIT_NS };
	struct fault fault;

	steps_run(report, &step, 1, 1, deadline_ns, 0);
	if (!json_object_get(report->json, "machine")) {
		const char *reason = json_string_value(json_object_get(step.entry, "reason"));

		warnx("no usable GPU, so nothing was checked or measured: %s",
		      reason ? reason : "see machine.log");
		return false;
	}
	json_array_clear(json_object_get(report->json, "steps"));
	/* Without persistence mode the driver would set the GPUs up anew for every step. */
	gpu_count(&fault);
	return true;
}

/* Returns how many steps failed or did not run. Only a full run on a GPU meets or misses a goal. */
static int add_totals(json_t *report, bool judged, uint64_t started_ns)
{
	int passed = 0, skipped = 0, failed = 0, met = 0, missed = 0;
	json_t *step, *result;
	size_t i, j;

	json_array_foreach(json_object_get(report, "steps"), i, step) {
		const char *outcome = json_string_value(json_object_get(step, "outcome"));

		if (strcmp(outcome, "passed") == 0)
			passed++;
		else if (strcmp(outcome, "skipped") == 0)
			skipped++;
		else
			failed++;
		json_array_foreach(json_object_get(step, "results"), j, result) {
			if (!judged)
				json_object_del(result, "met");
			met += json_is_true(json_object_get(result, "met"));
			missed += json_is_false(json_object_get(result, "met"));
		}
	}
	json_object_set_new(report, "totals",
			    json_pack("{s:i,s:i,s:i,s:i,s:i,s:f}", "passed", passed, "failed",
				      failed, "skipped", skipped, "goals_met", met, "goals_missed",
				      missed, "seconds",
				      (double)(clock_now_ns() - started_ns) / NS_PER_S));
	return failed;
}

static void save(const struct report *report, const char *name, bool as_json)
{
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", report->folder, name);
	file = fopen(path, "we");
	if (!file)
		give_up("write", path);
	if (as_json) {
		json_dumpf(report->json, file, JSON_INDENT(2) | RESULT_PRECISION);
		fputc('\n', file);
	} else {
		table_print(file, report->json);
	}
	if (ferror(file) | fclose(file))
		give_up("write", path);
}

/* An earlier run's results must not pass for this one's. */
static void discard(const struct report *report, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", report->folder, name);
	unlink(path);
}

static int run(const struct options *options, struct report *report)
{
	const uint64_t started_ns = clock_now_ns(), all_ns = options->seconds * NS_PER_S;
	static struct step checks[MOST_CHECKS], measures[ARRAY_SIZE(measurements)];
	const size_t check_count = list_checks(options, checks);
	const size_t measure_count = list_measurements(options, measures);
	const uint64_t measures_ns = measure_count ? all_ns / 100 * (100 - CHECKS_PERCENT) : 0;
	const long at_once = sysconf(_SC_NPROCESSORS_ONLN) / CORES_PER_CHECK;
	const json_t *machine;
	int failed;

	if (!check_count && !measure_count) {
		warnx("no step's name matches '%s'; README.md lists them", options->only);
		return EXIT_USAGE;
	}
	discard(report, "results.txt");
	discard(report, "results.json");
	if (!find_gpus(report, started_ns + all_ns))
		return EXIT_FAILURE;
	machine = json_object_get(report->json, "machine");
	if (json_array_size(json_object_get(machine, "gpus")) < 2)
		skip_those_of_two_gpus(measures, measure_count);
	steps_run(report, checks, check_count, (size_t)CLAMP(at_once, 1, MOST_CHECKS_AT_ONCE),
		  started_ns + all_ns - measures_ns, all_ns / 100);
	steps_run(report, measures, measure_count, 1, started_ns + all_ns, all_ns / 50);
	failed = add_totals(report->json,
			    !options->quick && !json_is_true(json_object_get(machine, "stand_in")),
			    started_ns);
	table_print(stdout, report->json);
	fflush(stdout);
	save(report, "results.txt", false);
	save(report, "results.json", true);
	fprintf(stderr, "The results and each step's log are in %s\n", report->folder);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
			struct FTW *place UNUSED)
{
	remove(path);
	return 0;
}

static json_t *read_revision(void)
{
	FILE *file = fopen("VERSION", "re");
	char text[128] = RAILYARD_VERSION;

	if (file && fgets(text, sizeof(text), file))
		text[strcspn(text, "\n")] = '\0';
	if (file)
		fclose(file);
	text_make_printable(text);
	return json_string(text);
}

int main(int argc, char **argv)
{
	const struct options options = read_options(argc, argv);
	const char *temporary = getenv("TMPDIR");
	char folder[PATH_MAX], parent[PATH_MAX], scratch[PATH_MAX + NAME_MAX];
	struct report report = { .folder = folder };
	int status;

	if ((mkdir(options.output, 0777) < 0 && errno != EEXIST) ||
	    !realpath(options.output, folder) || access(folder, W_OK) < 0)
		give_up("write results in", options.output);
	if (!temporary || !realpath(temporary, parent))
		strcpy(parent, "/tmp");
	enter_bundle();
	snprintf(scratch, sizeof(scratch), "%s/railyard-gpu-XXXXXX", parent);
	if (!mkdtemp(scratch))
		give_up("make", scratch);
	set_environment(scratch);
	steps_init();
	report.json = json_pack("{s:i,s:o,s:b,s:[]}", "version", 1, "railyard", read_revision(),
				"quick", options.quick, "steps");
	status = run(&options, &report);
	json_decref(report.json);
	nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
	return status;
}
