/*
 * What each launcher's environment says about a rank. Runs on the thread that joins.
 *
 * Launchers nest, and a rank inherits the variables of all of them. Those of an outer one may
 * differ from rank to rank (mpirun starts a Slurm step on every node but its own), so each
 * launcher below uses only the outer variables that are equal on all of its ranks.
 */
#include "libclient/launcher.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plan/topology.h"

#define DIGITS "0123456789"
#define HOST_BYTES 256
#define DIGEST_TEXT_BYTES sizeof(" #0123456789abcdef0123456789abcdef")
/* Slurm numbers its batch, extern and interactive pseudo-steps from here up. */
#define SLURM_FIRST_PSEUDO_STEP 0xfffffff0UL
#define FNV128_BASIS ((unsigned __int128)0x6c62272e07bb0142 << 64 | 0x62b821756295c58d)
#define FNV128_PRIME ((unsigned __int128)1 << 88 | 0x13b)

enum spread {
	SPREAD_UNKNOWN,
	SPREAD_ONE_NODE,
	SPREAD_SEVERAL_NODES,
};

struct launch {
	uint32_t rank, size;
	enum spread spread;
	const char *node_list; /* the variable with Slurm's nodes, if all ranks agree on it */
	bool by_master;	       /* MASTER_ADDR and MASTER_PORT belong to this launcher */
	/* The text is for people and may be cut. The digest covers everything. */
	char text[LAUNCH_TEXT_BYTES - DIGEST_TEXT_BYTES];
	unsigned __int128 digest;
};

struct launcher {
	const char *rank, *size;
	const char *local_size; /* the ranks on this node */
	int (*describe)(struct launch *launch, struct fault *fault);
};

/* An empty variable counts as unset. */
static const char *variable(const char *name)
{
	const char *value = name ? getenv(name) : NULL;

	return value && *value ? value : NULL;
}

static bool variable_is(const char *name, const char *expected)
{
	const char *value = variable(name);

	return value && !strcmp(value, expected);
}

static int read_number(const char *name, uint32_t least, uint32_t most, uint32_t *number,
		       struct fault *fault)
{
	const char *text = variable(name);
	unsigned long value;

	if (!text)
		return fault_set(fault, -EINVAL, "%s is not set", name);
	value = strtoul(text, NULL, 10);
	if (text[strspn(text, DIGITS)] || value < least || value > most)
		return fault_set(fault, -EINVAL, "%s is \"%.60s\"; expected a number from %u to %u",
				 name, text, least, most);
	*number = (uint32_t)value;
	return 0;
}

/* ---- The name of an attempt ---- */

static void digest_add(struct launch *launch, const char *text)
{
	do
		launch->digest = (launch->digest ^ (unsigned char)*text) * FNV128_PRIME;
	while (*text++);
}

static void name_by(struct launch *launch, const char *label, const char *value)
{
	size_t used = strlen(launch->text);

	if (!value)
		return;
	digest_add(launch, label);
	digest_add(launch, value);
	snprintf(launch->text + used, sizeof(launch->text) - used, "%s%s=%s", used ? " " : "",
		 label, value);
}

static void name_by_variable(struct launch *launch, const char *name)
{
	name_by(launch, name, variable(name));
}

static void name_by_slurm_job(struct launch *launch)
{
	name_by_variable(launch, "SLURM_JOB_ID");
	name_by_variable(launch, "SLURM_RESTART_COUNT");
}

/* ---- Launchers ---- */

static bool in_slurm_step(void)
{
	const char *step = variable("SLURM_STEP_ID");

	if (step)
		return strtoul(step, NULL, 10) < SLURM_FIRST_PSEUDO_STEP;
	return variable("SLURM_STEP_NUM_TASKS") || variable("SLURM_STEP_NODELIST");
}

static bool lists_several_nodes(const char *list)
{
	const char *range = strchr(list, '[');

	return strchr(list, ',') || (range && range[1 + strspn(range + 1, DIGITS)] == '-');
}

static int describe_slurm(struct launch *launch, struct fault *fault)
{
	const char *count =
		variable("SLURM_STEP_NUM_NODES") ? "SLURM_STEP_NUM_NODES" : "SLURM_NNODES";
	const char *list = variable("SLURM_STEP_NODELIST");
	uint32_t nodes = 0;

	/* A batch script has SLURM_PROCID=0 and the job's task count, but runs only once. */
	if (launch->size > 1 && variable("SLURM_JOB_ID") && !in_slurm_step())
		return fault_set(
			fault, -EINVAL,
			"this Slurm job has %u tasks, but the program runs outside any job "
			"step, so no other rank would join; start it with srun",
			launch->size);
	if (variable(count) && read_number(count, 1, UINT32_MAX, &nodes, fault) < 0)
		return fault->code;
	if (list)
		launch->spread = lists_several_nodes(list) ? SPREAD_SEVERAL_NODES : SPREAD_ONE_NODE;
	else if (nodes)
		launch->spread = nodes > 1 ? SPREAD_SEVERAL_NODES : SPREAD_ONE_NODE;
	launch->node_list = list ? "SLURM_STEP_NODELIST" : "SLURM_JOB_NODELIST";
	name_by_slurm_job(launch);
	name_by_variable(launch, "SLURM_STEP_ID");
	return 0;
}

static int describe_open_mpi(struct launch *launch, UNUSED struct fault *fault)
{
	launch->node_list = "SLURM_JOB_NODELIST";
	name_by_variable(launch,
			 variable("PMIX_NAMESPACE") ? "PMIX_NAMESPACE" : "OMPI_MCA_ess_base_jobid");
	/* Up to Open MPI 4, job ids differ in only 16 bits. This is 128 random ones. */
	name_by(launch, "nonce", variable("OMPI_MCA_orte_precondition_transports"));
	name_by_slurm_job(launch);
	return 0;
}

/* Hydra exports no job id, but one proxy makes the PMI sockets of all the ranks on a node. */
static void name_by_pmi_proxy(struct launch *launch)
{
	socklen_t bytes = sizeof(struct ucred);
	struct fault ignored;
	struct ucred proxy;
	uint32_t fd = 0;
	char pid[16];

	if (read_number("PMI_FD", 0, INT32_MAX, &fd, &ignored) < 0 ||
	    getsockopt((int)fd, SOL_SOCKET, SO_PEERCRED, &proxy, &bytes) < 0)
		return;
	snprintf(pid, sizeof(pid), "%d", proxy.pid);
	name_by(launch, "proxy", pid);
}

static int describe_pmi(struct launch *launch, struct fault *fault)
{
	/* srun --mpi=pmi2 sets PMI's variables too, but not hydra's own. */
	if (!variable("MPI_LOCALNRANKS") && in_slurm_step())
		return describe_slurm(launch, fault);
	launch->node_list = "SLURM_JOB_NODELIST";
	name_by_variable(launch, "PMI_JOBID");
	name_by_variable(launch, "PMI_KVSNAME");
	if (launch->spread == SPREAD_ONE_NODE)
		name_by_pmi_proxy(launch);
	name_by_slurm_job(launch);
	return 0;
}

static void describe_torchrun(struct launch *launch)
{
	bool several_agents = variable("GROUP_WORLD_SIZE") && !variable_is("GROUP_WORLD_SIZE", "1");

	name_by_variable(launch, "TORCHELASTIC_RUN_ID");
	/* In an elastic job, only the agents whose own workers failed count a restart. */
	if (!several_agents || variable_is("TORCHELASTIC_RUN_ID", "none"))
		name_by_variable(launch, "TORCHELASTIC_RESTART_COUNT");
}

static int describe_plain(struct launch *launch, struct fault *fault);

/* Innermost first. */
static const struct launcher launchers[] = {
	{ "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", describe_plain },
	{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
	  describe_open_mpi },
	{ "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", describe_pmi },
	{ "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", NULL, describe_slurm },
	{ "SLURM_PROCID", "SLURM_NTASKS", NULL, describe_slurm },
};

static const struct launcher *find_launcher(size_t first)
{
	for (size_t i = first; i < ARRAY_SIZE(launchers); i++)
		if (variable(launchers[i].rank) && variable(launchers[i].size))
			return &launchers[i];
	return NULL;
}

static int describe_with(const struct launcher *launcher, struct launch *launch,
			 struct fault *fault)
{
	uint32_t local = 0;

	if (variable(launcher->local_size)) {
		if (read_number(launcher->local_size, 1, COMM_MAX_RANKS, &local, fault) < 0)
			return fault->code;
		launch->spread = local < launch->size ? SPREAD_SEVERAL_NODES : SPREAD_ONE_NODE;
	}
	return launcher->describe(launch, fault);
}

/* The launcher whose ranks a wrapper script has only renamed, as in RANK=$SLURM_PROCID. */
static const struct launcher *find_wrapped(const struct launch *launch)
{
	const struct launcher *outer = find_launcher(1);
	struct fault ignored;
	uint32_t size;

	if (!outer || (outer->describe == describe_slurm && !in_slurm_step()) ||
	    read_number(outer->size, launch->size, launch->size, &size, &ignored) < 0)
		return NULL;
	return outer;
}

/* Then mpirun's ranks have all inherited one RANK. */
static bool mpirun_has_more_ranks(const struct launch *launch)
{
	struct fault ignored;
	uint32_t size;

	return read_number("OMPI_COMM_WORLD_SIZE", launch->size + 1, UINT32_MAX, &size, &ignored) ==
	       0;
}

static int describe_plain(struct launch *launch, struct fault *fault)
{
	const char *step_nodes = variable("SLURM_STEP_NODELIST");
	const struct launcher *wrapped = find_wrapped(launch);

	launch->by_master = true;
	if (in_slurm_step() && step_nodes && lists_several_nodes(step_nodes))
		launch->node_list = "SLURM_STEP_NODELIST";
	if (variable("TORCHELASTIC_RUN_ID") || variable("TORCHELASTIC_RESTART_COUNT"))
		describe_torchrun(launch);
	else if (variable("RAIL_LAUNCH_ID"))
		return 0;
	else if (mpirun_has_more_ranks(launch))
		return fault_set(fault, -EINVAL,
				 "WORLD_SIZE is %u, but OMPI_COMM_WORLD_SIZE is %.20s; RANK and "
				 "WORLD_SIZE look stale, so unset them before mpirun",
				 launch->size, variable("OMPI_COMM_WORLD_SIZE"));
	else if (wrapped)
		return describe_with(wrapped, launch, fault);
	else if (!variable("MASTER_ADDR") && !variable("RAIL_ROOT"))
		name_by_slurm_job(launch); /* with either, the ranks might span several jobs */
	return 0;
}

static int refuse_no_launcher(struct fault *fault)
{
	for (size_t i = 0; i < ARRAY_SIZE(launchers); i++) {
		const struct launcher *at = &launchers[i];
		bool has_rank = variable(at->rank);

		if (at->describe != describe_slurm && (has_rank || variable(at->size)))
			return fault_set(fault, -EINVAL, "%s is set but %s is not; set both",
					 has_rank ? at->rank : at->size,
					 has_rank ? at->size : at->rank);
	}
	return fault_set(fault, -EINVAL,
			 "no launcher started this process; use \"railctl run -n RANKS -- "
			 "PROGRAM\", torchrun, mpirun or srun, or set RANK and WORLD_SIZE");
}

/* ---- The meeting place ---- */

/* "rack[1-2]-gpu[07,09],login" yields "rack1-gpu07". */
static bool first_host(const char *list, char host[HOST_BYTES])
{
	size_t length = 0;

	while (*list && *list != ',') {
		bool range = *list == '[';
		const char *part = list + range;
		size_t bytes = range ? strspn(part, DIGITS) : strcspn(part, "[],");
		const char *end = range ? strchr(part, ']') : part + bytes;

		if (!bytes || !end || length + bytes >= HOST_BYTES)
			return false;
		memcpy(host + length, part, bytes);
		length += bytes;
		list = end + range;
	}
	host[length] = '\0';
	return length;
}

static int meet_at(const char *name, const char *host, struct meeting_place *place,
		   struct fault *fault)
{
	struct fault cause;
	int r = address_resolve(host, place->addresses, MEETING_ADDRESSES, &cause);

	if (r < 0)
		return fault_set(fault, r, "%s: %s", name, cause.text);
	if (!place->addresses[0].port)
		return fault_set(fault, -EINVAL, "%s: port 0 is not where any daemon listens",
				 name);
	return 0;
}

static bool meets_at_master(const struct launch *launch)
{
	return !variable("RAIL_ROOT") && launch->spread != SPREAD_ONE_NODE &&
	       variable("MASTER_ADDR");
}

static int find_place(const struct launch *launch, struct meeting_place *place, struct fault *fault)
{
	const char *list = variable(launch->node_list);
	char host[HOST_BYTES];

	if (variable("RAIL_ROOT"))
		return meet_at("RAIL_ROOT", variable("RAIL_ROOT"), place, fault);
	if (launch->spread == SPREAD_ONE_NODE || launch->size == 1)
		return 0;
	if (meets_at_master(launch))
		return meet_at("MASTER_ADDR", variable("MASTER_ADDR"), place, fault);
	if (list && !first_host(list, host))
		return fault_set(fault, -EINVAL,
				 "%s is \"%.100s\", which is not a list of hosts; set RAIL_ROOT",
				 launch->node_list, list);
	if (list)
		return meet_at(launch->node_list, host, place, fault);
	if (launch->spread == SPREAD_SEVERAL_NODES)
		return fault_set(fault, -EDESTADDRREQ,
				 "the ranks are on several nodes and need a place to meet; set "
				 "RAIL_ROOT, on every rank, to the address of one of those nodes");
	return 0;
}

int launcher_describe(struct control_join *join, struct fault *fault)
{
	const struct launcher *launcher = find_launcher(0);
	struct launch launch = { .digest = FNV128_BASIS };
	struct fault cause;

	if (!launcher)
		return refuse_no_launcher(fault);
	if (read_number(launcher->size, 1, COMM_MAX_RANKS, &launch.size, fault) < 0)
		return fault->code;
	if (read_number(launcher->rank, 0, launch.size - 1, &launch.rank, &cause) < 0)
		return fault_set(fault, cause.code, "%s, as %s is %u", cause.text, launcher->size,
				 launch.size);

	name_by_variable(&launch, "RAIL_JOB");
	name_by_variable(&launch, "RAIL_LAUNCH_ID");
	if (describe_with(launcher, &launch, fault) < 0 ||
	    find_place(&launch, &join->place, fault) < 0)
		return fault->code;
	if (launch.by_master) {
		/* Where it picks the daemon it adds nothing, and rank 0 may spell it "localhost".
		 */
		if (!meets_at_master(&launch))
			name_by_variable(&launch, "MASTER_ADDR");
		name_by_variable(&launch, "MASTER_PORT");
	}

	join->rank = launch.rank;
	join->size = launch.size;
	snprintf(join->launch, sizeof(join->launch), "%s #%016" PRIx64 "%016" PRIx64, launch.text,
		 (uint64_t)(launch.digest >> 64), (uint64_t)launch.digest);
	text_make_printable(join->launch);
	return 0;
}
