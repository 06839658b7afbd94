#include "tests/why/asking.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/system/harness/namespace.h"

#define MOST_ARGUMENTS 16

static _Noreturn void exec_railctl(uid_t uid, const char *const *argv, int output)
{
	/* Another user may be unable to reach it by its path. */
	int program = open(RAILCTL_PATH, O_RDONLY | O_CLOEXEC);

	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	if (uid == geteuid() || user_become(uid) == 0)
		fexecve(program, (char *const *)argv, environ);
	perror("cannot run railctl");
	_exit(127);
}

static struct reply run_railctl(uid_t uid, const char *const *argv)
{
	struct reply reply = { 0 };
	size_t used = 0;
	ssize_t got;
	int ends[2];
	pid_t child;

	CHECK_EQUAL(pipe2(ends, O_CLOEXEC), 0);
	child = fork();
	CHECK(child >= 0);
	if (!child)
		exec_railctl(uid, argv, ends[1]);
	close(ends[1]);
	while ((got = read(ends[0], reply.text + used, sizeof(reply.text) - 1 - used)) > 0)
		used += (size_t)got;
	close(ends[0]);
	CHECK_EQUAL(waitpid(child, &reply.status, 0), child);
	CHECK_THAT(WIFEXITED(reply.status), "railctl was killed: %s", reply.text);
	reply.status = WEXITSTATUS(reply.status);
	return reply;
}

struct reply ask_as(uid_t uid, int node, const char *const *arguments)
{
	const char *argv[MOST_ARGUMENTS] = { "railctl",	     "why",	    "--dir",
					     node_dir(node), "--after=0.2", "--timeout=20" };

	for (size_t i = 6; *arguments && i < MOST_ARGUMENTS - 1; i++)
		argv[i] = *arguments++;
	return run_railctl(uid, argv);
}

struct reply ask(int node, const char *const *arguments)
{
	return ask_as(geteuid(), node, arguments);
}

struct reply inspect(int node, const char *command)
{
	return run_railctl(geteuid(),
			   WORDS("railctl", command, "--dir", node_dir(node), "--timeout=20"));
}

static bool says(const struct reply *reply, const char *verdict, const char *const *words)
{
	json_t *answer = json_loads(reply->text, 0, NULL);
	const char *found, *sentence;
	bool fits = json_unpack(answer, "{s[{ss ss}!]}", "jobs", "verdict", &found, "sentence",
				&sentence) == 0 &&
		    !strcmp(found, verdict);

	while (fits && *words)
		fits = strstr(sentence, *words++) != NULL;
	json_decref(answer);
	return fits;
}

void expect_on(int node, const char *option, int status, const char *verdict,
	       const char *const *words)
{
	for (uint64_t start_ms = now_ms();; watchdog_nap()) {
		struct reply reply = ask(node, WORDS("--json", JOB, option));

		if (reply.status == status && says(&reply, verdict, words))
			return;
		CHECK_THAT(now_ms() - start_ms < VERDICT_MS,
			   "node %d should say %s with status %d, but has %d: %s", node, verdict,
			   status, reply.status, reply.text);
		sleep_ms(20);
	}
}

void expect(const struct job *job, int status, const char *verdict, const char *const *words)
{
	for (int node = 0; node < MAX_NODES; node++)
		if (strchr(job->scenario.placement, '0' + node))
			expect_on(node, NULL, status, verdict, words);
}

const char *named(const struct job *job, int process, int rank)
{
	return text_of("rank %d (node node-%d, pid %d)", rank, job_node(job, process),
		       job->ranks[process].pid);
}

void kill_all(struct job *job)
{
	for (int rank = 0; rank < job->size; rank++)
		if (!job->ranks[rank].ended)
			job_kill(job, rank);
}
