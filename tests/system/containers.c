/* Ranks that share nothing with their daemon, or each other, but the run directory. */
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/system/harness/namespace.h"
#include "tests/system/harness/trial.h"

#define INNER_UID 1000

/* Returns in a child that is process 1 of its namespace. The parent passes on its exit status. */
static int become_init(void)
{
	pid_t child = fork();
	int status;

	if (child < 0)
		return -errno;
	if (child > 0)
		_exit(waitpid(child, &status, 0) == child && status == 0 ? EXIT_SUCCESS
									 : EXIT_FAILURE);
	process_die_with_parent();
	process_skip_leak_check();
	return 0;
}

/* The new root holds /proc, and `shared` as /run. */
static int enter_container(const char *shared, uid_t uid)
{
	const int flags = CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS;
	int r = geteuid() == 0 ? user_become(UNPRIVILEGED_UID) : 0;

	if (!r)
		r = namespaces_enter(flags, uid);
	if (!r)
		r = become_init();
	if (r < 0)
		return r;
	if (mount("tmpfs", cluster_path("root"), "tmpfs", 0, NULL) || chdir(cluster_path("root")) ||
	    mkdir("run", 0755) || mkdir("proc", 0755) ||
	    mount(shared, "run", NULL, MS_BIND, NULL) ||
	    mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) || chroot(".") ||
	    chdir("/"))
		return -errno;
	return 0;
}

static int try_container(void)
{
	return enter_container(cluster_path(""), INNER_UID);
}

static void contain(struct rank *self)
{
	CHECK_EQUAL(enter_container(node_dir(self->node), INNER_UID + (uid_t)self->rank), 0);
	CHECK(getpid() == 1 && geteuid() != 0);
	rank_setenv("RAIL_DIR", "/run");
}

static void run_every_collective(struct rank *self)
{
	for (uint64_t i = 0; i < (uint64_t)2 * COLLECTIVES; i++)
		trial_run((struct trial){ .kind = i / 2,
					  .type = RAIL_I64,
					  .count = i % 2 ? 30001 : 3,
					  .memory = MIXED,
					  .seed = i },
			  self);
}

static void work_and_be_seen(struct rank *self)
{
	run_every_collective(self);
	stage_reach(self->job, 0);
	stage_await(self->job, 1, 1);
}

static void ranks_in_containers(const struct scenario *scenario)
{
	struct job *job;
	int nodes;

	CHECK_EQUAL(mkdir(cluster_path("root"), 0755), 0);
	if (!works_in_child(try_container))
		scenario_skip("an ordinary user may not make containers here");
	job = job_start(&(struct scenario){
		.main = work_and_be_seen, .prepare = contain, .placement = scenario->placement });
	nodes = 1 + node_is_running(1);
	stage_await(job, 0, job->size);
	/* One segment for each node, and no link but between nodes. */
	CHECK_EQUAL(status_number(0, COMM_FIELD("sites")), nodes);
	CHECK_EQUAL(status_number(0, COMM_FIELD("ranks.#")), job->size / nodes);
	CHECK_EQUAL(status_number(0, "links.#"), nodes - 1);
	stage_reach(job, 1);
}

/* For the daemons too. It changes the test process for good, so these cases come last. */
static void without_dev_shm(const struct scenario *scenario)
{
	close(network_new());
	CHECK_EQUAL(mount("tmpfs", "/dev/shm", "tmpfs", MS_RDONLY, "mode=0"), 0);
	job_start(&(struct scenario){ .main = run_every_collective,
				      .placement = scenario->placement });
}

static const struct scenario scenarios[] = {
	DRIVEN(ranks_in_containers, "0000"),
	DRIVEN(ranks_in_containers, "0101"),
	DRIVEN(without_dev_shm, "0000"),
	DRIVEN(without_dev_shm, "0101"),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
