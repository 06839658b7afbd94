#include "tests/races/threads.h"

#include <pthread.h>
#include <signal.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/config_topology.h"
#include "daemon/daemon.h"
#include "ipc/control.h"

#define NODES 2

static void *serve(void *config)
{
	struct fault fault = { 0 };

	CHECK_THAT(daemon_run(config, &fault) == 0, "%s", fault.text);
	config_release_topology(config);
	return NULL;
}

/* The sanitizer cannot see what io_uring reads and writes. */
static pthread_t start_daemon(int node)
{
	static struct config configs[NODES];
	static char *arguments[NODES][10];
	const char *const words[] = { "raild",
				      "--dir",
				      node_dir(node),
				      "--listen",
				      "127.0.0.1:0",
				      "--key-file",
				      strdup(cluster_path("key")),
				      "--set",
				      "engine.io_uring=no" };
	struct fault fault = { 0 };
	pthread_t thread;

	memcpy(arguments[node], words, sizeof(words));
	CHECK_THAT(config_load(&configs[node], ARRAY_SIZE(words), arguments[node], &fault) == 0,
		   "%s", fault.text);
	CHECK_EQUAL(pthread_create(&thread, NULL, serve, &configs[node]), 0);
	AWAIT_WITHIN(4 * PROMPT_MS,
		     access(text_of("%s/" CLIENT_SOCKET_NAME, node_dir(node)), F_OK) == 0);
	return thread;
}

static void *run_rank(void *argument)
{
	struct rank *self = argument;
	rail_attach_options options = { .size = sizeof(options), .dir = node_dir(self->node) };

	CHECK_OK(rail_attach(&options, &self->client));
	self->comm = rank_join(self);
	self->job->scenario.main(self);
	CHECK_OK(rail_comm_destroy(self->comm));
	CHECK_OK(rail_detach(self->client));
	return NULL;
}

static _Noreturn void host(const struct scenario *scenario)
{
	struct job job = { .scenario = *scenario, .size = (int)strlen(scenario->placement) };
	int nodes = strchr(scenario->placement, '1') ? NODES : 1;
	pthread_t daemons[NODES], threads[MAX_JOB_RANKS];
	struct rank ranks[MAX_JOB_RANKS];

	if (scenario->environment)
		putenv((char *)scenario->environment);
	CHECK(sodium_init() >= 0);
	CHECK_EQUAL(file_write(cluster_path("key"), "the key that this test's daemons share"), 0);
	for (int node = 0; node < nodes; node++)
		daemons[node] = start_daemon(node);
	for (int rank = 0; rank < job.size; rank++) {
		ranks[rank] =
			(struct rank){ &job, rank, job.size, job_node(&job, rank), .nodes = nodes };
		CHECK_EQUAL(pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]), 0);
	}
	for (int rank = 0; rank < job.size; rank++)
		pthread_join(threads[rank], NULL);
	for (int node = 0; node < nodes; node++) {
		pthread_kill(daemons[node], SIGINT);
		pthread_join(daemons[node], NULL);
	}
	/* The sanitizer does not know the kind of lock that the library takes at exit. */
	_exit(EXIT_SUCCESS);
}

const struct process *threads_run(const struct scenario *scenario, bool may_fail)
{
	struct process *process = shared_alloc(sizeof(*process));

	process->doomed = may_fail;
	if (process_fork(process, "threads"))
		host(scenario);
	process_wait(process);
	return process;
}
