/* railctl doctor */
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <railyard/rail.h>

#include "ipc/run_dir.h"
#include "tools/cli.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/facts.h"
#include "tools/doctor/key.h"
#include "tools/flags.h"
#include "tools/status/query.h"
#include "tools/status/words.h"

#define DEFAULT_TIMEOUT_S 10

static const char usage[] =
	"Usage: railctl doctor [--json] [--dir DIR] [--timeout SECONDS] [PEER]\n"
	"Check locked memory, NICs, GIDs, io_uring, BPF, CUDA and the key as the daemon\n"
	"sees them, and say how to mend each fault. With PEER (HOST or HOST:PORT), also\n"
	"move checked data to that node's daemon and back. Exits with 1 on any fault.\n"
	"\n"
	"  --json              print the findings as one line of JSON\n" DIR_USAGE
	"  --timeout SECONDS   how long to wait for each step, up to 60 [10]\n";

struct order {
	const char *chosen_dir, *peer;
	uint64_t timeout_s;
	bool as_json;
};

static void report_absence(struct exam *exam, int kind, const char *dir, const struct fault *fault)
{
	bool is_missing = fault->code == -ENOENT || fault->code == -ECONNREFUSED;
	json_t *finding;

	if (is_missing && kind == RUN_DIR_PER_USER) {
		finding_add(exam, "daemon", RESULT_NONE,
			    "there is no system daemon, so jobs start their own");
	} else if (is_missing) {
		finding = finding_add(exam, "daemon", RESULT_FAULT, "none is running in %s", dir);
		finding_cure(
			finding, "%s",
			kind == RUN_DIR_SYSTEM
				? "run 'systemctl start railyard'; if that fails, 'journalctl -u "
				  "railyard' says why"
				: "start raild there, or name another directory");
	} else {
		finding = finding_add(exam, "daemon", RESULT_FAULT, "%s", fault->text);
		finding_cure(finding, "%s",
			     fault->code == -ETIMEDOUT ? "resume or restart it, and read its log"
						       : "check the directory's owner and mode");
	}
}

static void ask_for_facts(struct exam *exam, const char *dir, unsigned timeout_s)
{
	json_t *node = json_object_get(exam->status, "node"), *answer;
	struct fault fault;

	finding_add(exam, "daemon", RESULT_OK, "node %s runs release %s, as pid %lld in %s",
		    text_of(node, "name"), text_of(node, "release"), number_of(node, "pid"), dir);
	if (status_request(dir, "checkup", timeout_s, &answer, &fault) == 0) {
		exam->facts = json_incref(json_object_get(answer, "facts"));
		exam->settings = json_incref(json_object_get(answer, "settings"));
		json_decref(answer);
	} else if (fault.code != -EPERM) {
		finding_cure(
			finding_add(exam, "daemon", RESULT_WARNING, "it did not run the checks: %s",
				    fault.text),
			"install raild and railctl of one release side by side; if a driver is "
			"slow, raise --timeout");
	}
}

static const char *shell_key_file(void)
{
	const char *chosen = getenv("RAIL_KEY_FILE");

	if (chosen && *chosen)
		return chosen;
	return access(SYSTEM_KEY_FILE, F_OK) == 0 ? SYSTEM_KEY_FILE : "";
}

static void gather_in_shell(struct exam *exam)
{
	finding_add(exam, "daemon", RESULT_SKIPPED, "%s",
		    exam->status
			    ? "the checks below have its status and this shell's view; an "
			      "operator gets the daemon's own"
			    : "the checks below are of this shell, whose limits and rights may "
			      "not be a daemon's");
	exam->facts = facts_gather("/sys", shell_key_file(), 0);
}

static void examine(struct exam *exam, const struct order *order)
{
	unsigned timeout_s = (unsigned)order->timeout_s;
	rail_client *starter = NULL;
	char dir[PATH_MAX] = "";
	struct fault fault;
	int kind = run_dir_find(order->chosen_dir, dir, &fault);

	/* A transfer gets the daemon that a job would. */
	if (kind == RUN_DIR_PER_USER && order->peer && rail_attach(NULL, &starter) < 0)
		finding_cure(finding_add(exam, "daemon", RESULT_FAULT, "%s", rail_last_error()),
			     "mend that, or start the system daemon");
	else if (kind < 0 || status_query(dir, timeout_s, &exam->status, &fault) < 0)
		report_absence(exam, kind, dir, &fault);
	else
		ask_for_facts(exam, dir, timeout_s);
	if (!exam->facts)
		gather_in_shell(exam);
	check_memlock(exam);
	check_nics(exam);
	check_gids(exam);
	check_io_uring(exam);
	check_bpf(exam);
	check_cuda(exam);
	check_key(exam);
	if (order->peer)
		check_peer(exam, dir, order->peer, timeout_s);
	if (starter)
		rail_detach(starter);
}

static int run(const struct order *order)
{
	struct exam exam = { .findings = json_array() };
	unsigned faults;

	if (!exam.findings || sodium_init() < 0) {
		cli_error("cannot start: out of memory, or no source of random bytes");
		json_decref(exam.findings);
		return EXIT_FAILURE;
	}
	examine(&exam, order);
	(order->as_json ? findings_print_json : findings_print)(&exam);
	faults = findings_count(&exam, RESULT_FAULT);
	json_decref(exam.status);
	json_decref(exam.facts);
	json_decref(exam.settings);
	json_decref(exam.findings);
	return faults ? EXIT_FAILURE : EXIT_SUCCESS;
}

int doctor_main(int argc, char **argv)
{
	static const struct option flags[] = {
		{ "timeout", required_argument, NULL, FLAG_OWN },
		JSON_FLAG,
		DIR_FLAG,
		HELP_FLAG,
		{ 0 },
	};
	struct flag_reader reader = {
		.usage = usage, .letters = ":h", .flags = flags, .takes_words = true
	};
	struct order order = { .timeout_s = DEFAULT_TIMEOUT_S };

	while (flags_next(&reader, argc, argv))
		if (cli_number("--timeout", optarg, 1, ERRAND_PATIENCE_S, &order.timeout_s) < 0)
			return EXIT_USAGE;
	if (reader.is_finished)
		return reader.exit_status;
	if (argc - optind > 1) {
		cli_error("doctor takes one peer at a time; see 'railctl doctor --help'");
		return EXIT_USAGE;
	}
	order.chosen_dir = reader.dir;
	order.as_json = reader.as_json;
	order.peer = optind < argc ? argv[optind] : NULL;
	return run(&order);
}
