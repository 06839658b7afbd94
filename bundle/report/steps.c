/* Runs programs under time limits, and gathers what they say into the report. */
#include "bundle/report/steps.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "bundle/lines.h"
#include "tools/run/process.h"

#define EXIT_SKIPPED 77
/* How cmocka's lines begin. */
#define CASE_BEGUN "[ RUN      ]"
#define CASE_PASSED "[       OK ]"

static sigset_t awaited;

void steps_init(void)
{
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	sigaddset(&awaited, SIGINT);
	sigaddset(&awaited, SIGTERM);
	sigaddset(&awaited, SIGHUP);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &awaited, NULL);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
}

static void log_path(const struct report *report, const struct step *step, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/%s.log", report->folder, step->name);
}

static void conclude(struct step *step, const char *outcome, char *reason)
{
	text_make_printable(reason);
	json_object_set_new(step->entry, "outcome", json_string(outcome));
	if (*reason)
		json_object_set_new(step->entry, "reason", json_string(reason));
	fprintf(stderr, "%-28s %s\n", step->name, outcome);
	step->pid = 0;
}

static void decline(struct step *step, const char *outcome, const char *reason)
{
	struct fault fault;

	fault_set(&fault, -ECANCELED, "%s", reason);
	conclude(step, outcome, fault.text);
}

static void start(struct report *report, struct step *step, uint64_t deadline_ns)
{
	struct process_spec spec = { .argv = (char *const *)step->argv };
	char path[PATH_MAX];
	struct fault fault;

	step->entry =
		json_pack("{s:s,s:s*,s:[]}", "name", step->name, "title", step->title, "results");
	json_array_append_new(json_object_get(report->json, "steps"), step->entry);
	step->started_ns = clock_now_ns();
	step->deadline_ns = MIN(clock_after(step->started_ns, step->limit_ns), deadline_ns);
	if (step->skipped_because) {
		decline(step, "skipped", step->skipped_because);
		return;
	}
	if (report->interrupted || step->deadline_ns <= step->started_ns) {
		decline(step, "not run",
			report->interrupted ? "interrupted" : "no time was left; see --seconds");
		return;
	}
	log_path(report, step, path);
	spec.output = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0644);
	if (spec.output < 0) {
		step->pid = fault_set(&fault, -errno, "cannot write %s: %m", path);
	} else {
		step->pid = process_start(&spec, &fault);
		close(spec.output);
	}
	if (step->pid < 0)
		conclude(step, "failed", fault.text);
}

static const char *after(const char *line, const char *prefix)
{
	return strncmp(line, prefix, strlen(prefix)) ? NULL : line + strlen(prefix);
}

/* Takes in whatever the step got to say, however it ended. Its first failure goes to `cause`. */
static void read_log(struct report *report, struct step *step, struct fault *cause)
{
	char path[PATH_MAX], *line = NULL;
	unsigned begun = 0, passed = 0;
	size_t capacity = 0;
	FILE *log;

	log_path(report, step, path);
	log = fopen(path, "re");
	while (log && getline(&line, &capacity, log) > 0) {
		const char *rest;

		line[strcspn(line, "\n")] = '\0';
		begun += !!after(line, CASE_BEGUN);
		passed += !!after(line, CASE_PASSED);
		if ((rest = after(line, RESULT_PREFIX)))
			json_array_append_new(json_object_get(step->entry, "results"),
					      json_loads(rest, 0, NULL));
		else if ((rest = after(line, MACHINE_PREFIX)))
			json_object_set_new(report->json, "machine", json_loads(rest, 0, NULL));
		else if ((rest = after(line, FAILURE_PREFIX)) && !cause->code)
			fault_set(cause, -EIO, "%s", rest);
	}
	if (begun)
		json_object_set_new(step->entry, "cases",
				    json_pack("{s:i,s:i}", "begun", begun, "passed", passed));
	free(line);
	if (log)
		fclose(log);
}

/* `status` is NULL if the step is still running. Its ranks and daemons die with it. */
static void end(struct report *report, struct step *step, const int *status)
{
	const double seconds = (double)(clock_now_ns() - step->started_ns) / NS_PER_S;
	struct fault cause = { 0 };

	if (!status)
		kill(-step->pid, SIGKILL);
	json_object_set_new(step->entry, "seconds", json_real(seconds));
	read_log(report, step, &cause);
	if (status && process_exit_status(*status) == EXIT_SUCCESS) {
		decline(step, "passed", "");
	} else if (status && process_exit_status(*status) == EXIT_SKIPPED) {
		json_t *passed = json_object_get(json_object_get(step->entry, "cases"), "passed");

		decline(step, json_integer_value(passed) ? "passed" : "skipped",
			"it skipped the cases that cannot run here");
	} else if (status) {
		if (!cause.code)
			process_describe_end(&cause, *status);
		conclude(step, "failed", cause.text);
	} else {
		fault_append(&cause, "%s%s after %.1f s", cause.code ? "; " : "",
			     report->interrupted ? "interrupted" : "out of time", seconds);
		conclude(step, "failed", cause.text);
	}
}

/* Returns how many of the steps are still running, after waiting for something to happen. */
static size_t watch(struct report *report, struct step *steps, size_t count, bool waits)
{
	uint64_t wake_ns = NEVER, now_ns = clock_now_ns();
	size_t running = 0;

	for (size_t i = 0; i < count; i++)
		if (steps[i].pid)
			wake_ns = MIN(wake_ns, steps[i].deadline_ns);

	const struct timespec patience = clock_timespec(
		waits && wake_ns != NEVER && wake_ns > now_ns ? wake_ns - now_ns : 0);
	const int signal = sigtimedwait(&awaited, NULL, &patience);

	report->interrupted |= signal > 0 && signal != SIGCHLD;
	for (struct step *step = steps; step < steps + count; step++) {
		int status;

		if (!step->pid)
			continue;
		if (waitpid(step->pid, &status, WNOHANG) > 0)
			end(report, step, &status);
		else if (report->interrupted || clock_now_ns() >= step->deadline_ns)
			end(report, step, NULL);
		else
			running++;
	}
	return running;
}

void steps_run(struct report *report, struct step *steps, size_t count, size_t at_once,
	       uint64_t deadline_ns, uint64_t reserve_ns)
{
	size_t started = 0, running = 0;

	while (started < count || running) {
		bool starts = started < count && running < at_once;

		if (starts) {
			uint64_t kept_ns = 0;

			for (size_t later = started + 1; later < count; later++)
				kept_ns += steps[later].skipped_because ? 0 : reserve_ns;
			start(report, &steps[started++], deadline_ns - MIN(kept_ns, deadline_ns));
		}
		running = watch(report, steps, started, !starts);
		/* What a step left behind would disturb the next one's figures. */
		if (!running)
			process_kill_descendants();
	}
}
