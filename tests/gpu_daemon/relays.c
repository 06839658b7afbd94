/*
 * Trees of GPUs, and idle GPUs as relays. On the stand-in the GPUs are a DGX-1 quad, and the job is
 * on the first three. The last case makes any three GPUs uneven, so it runs on real ones too.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/support.h"
#include "tests/handover/support.h"

#define QUAD "01,02,13,03,03,12,12,23,23,0-"
#define SWITCHED "0s,0s,1s,1s,2s,2s,3s,3s"
#define UNIT_BITS_PER_S 160000000000
#define GPUS 4
#define IDLE_GPU 3

/* Just long enough to be packed, and no multiple of a slice. */
#define LARGE (8 * MIB + 24)
#define LONG (32 * MIB + 24)
#define BUFFER (16 * MIB)
#define RELAY(field) status_number(0, "gpu.devices.3.relay." field)

#define ON_QUAD(function, ...) \
	SCENARIO(function, "000", .drive = start_on_quad, .limit_s = 120, __VA_ARGS__)

static const int units[GPUS][GPUS] = {
	{ 0, 1, 1, 2 }, { 1, 0, 2, 1 }, { 1, 2, 0, 2 }, { 2, 1, 2, 0 }
};

/* For the daemon and the ranks that start afterwards. */
static void wire(const char *nvlinks)
{
	if (!stand_in_is_present())
		scenario_skip("this needs the stand-in driver's controls");
	setenv("CUDA_STAND_IN_NVLINKS", nvlinks, 1);
}

static struct stand_in_control *daemons_driver(void)
{
	return stand_in_control(node_process(0)->pid);
}

static void await_refunds(const struct job *job)
{
	job_wait(job);
	AWAIT(status_number(0, "budgets.relay_memory.used") == 0);
	AWAIT(status_number(0, "budgets.gpu_memory.used") == 0);
	/* What is left is the daemon's own, one for each GPU that it uses. */
	AWAIT(daemons_driver()->mappings == daemons_driver()->contexts);
}

static void start_on_quad(const struct scenario *scenario)
{
	wire(QUAD);
	await_refunds(job_start(scenario));
}

static struct rig open_rig(struct rank *self, size_t bytes)
{
	struct rig rig = rig_open_on(self, self->rank % IDLE_GPU);

	rig.arena_bytes = bytes + MIB;
	return rig;
}

static int64_t packed_bytes(void)
{
	return status_number(0, "gpu.packed_bytes");
}

/* Returns how much of it was packed. */
static int64_t run(struct rig *rig, struct trial trial, size_t bytes)
{
	struct twin twin = { .trial = trial };
	int64_t before = packed_bytes(), after;

	twin.trial.count = bytes / type_bytes(trial.type);
	twin.trial.seed = hash_of(trial.type, trial.op);
	rig_reset(rig);
	twin_prepare(&twin, rig, ZERO_COPY, ZERO_COPY);
	CHECK_OK(twin_post(&twin, rig->options, NULL));
	app_stream_finish(rig->stream);
	twin_finish(&twin);
	after = packed_bytes();
	rank_sync(rig->self);
	return after - before;
}

static int64_t sum(struct rig *rig, size_t bytes)
{
	struct trial trial = {
		.kind = ALLREDUCE, .type = RAIL_U64, .op = RAIL_SUM, .in_place = true
	};

	return run(rig, trial, bytes);
}

static void send_across(struct rig *rig, int from, int to)
{
	const struct rank *self = rig->self;
	size_t count = LARGE / sizeof(uint32_t);
	uint32_t *words;

	rig_reset(rig);
	words = rig_words(rig, ZERO_COPY, count, 7, self->rank == from ? 3 : 0);
	if (self->rank == from)
		CHECK_OK(rail_send(self->comm, words, LARGE, RAIL_U8, to, 0, &rig->options, NULL));
	if (self->rank == to)
		CHECK_OK(
			rail_recv(self->comm, words, LARGE, RAIL_U8, from, 0, &rig->options, NULL));
	app_stream_finish(rig->stream);
	CHECK_OK(rail_comm_check(self->comm));
	if (self->rank == to)
		check_words_on_gpu(words, count, 7, 3);
	rank_sync(self);
}

/* One rank makes the request, after and before all that the others do. */
static void order(const struct rank *self, const char *request)
{
	rank_sync(self);
	if (self->rank == 0)
		request_grant(0, request);
	rank_sync(self);
}

/*
 * Of the traffic since the last call: the operation's bytes over the time that the fullest link
 * needs, in units. Returns what left the idle GPU.
 */
static int64_t check_rate(const struct rank *self, double expected)
{
	static uint64_t seen[GPUS][GPUS];
	uint64_t forwarded = 0;
	double time = 0;

	for (int i = 0; i < GPUS * GPUS; i++) {
		int from = i / GPUS, to = i % GPUS;
		uint64_t bytes = daemons_driver()->peer_bytes[from][to] - seen[from][to];

		seen[from][to] += bytes;
		forwarded += from == IDLE_GPU ? bytes : 0;
		if (from != to)
			time = MAX(time, (double)bytes / units[from][to]);
	}
	CHECK_THAT(LARGE / time > expected * 0.97 && LARGE / time < expected * 1.01,
		   "the links allow %.3f units, not %.3f", LARGE / time, expected);
	rank_sync(self);
	return (int64_t)forwarded;
}

static void links_are_discovered_and_the_file_overrules(UNUSED const struct scenario *scenario)
{
	json_t *answer, *link;
	size_t index;

	wire(QUAD ",1s");
	CHECK_EQUAL(file_write(cluster_path("gpus.conf"),
			       "[link thin]\nends = * gpu2, * gpu3\nrate = 1gbit\n"),
		    0);
	node_start(0, &(struct node_spec){
			      .setting = text_of("node.topology=%s", cluster_path("gpus.conf")) });
	for (;; json_decref(answer), watchdog_nap()) {
		answer = request_finish(request_send(0, "topology"));
		if (json_array_size(json_object_get(answer, "links")) > 1)
			break;
	}
	CHECK_EQUAL(json_array_size(json_object_get(answer, "links")), 6);
	json_array_foreach(json_object_get(answer, "links"), index, link) {
		int one, other, is_discovered;
		json_int_t rate;

		CHECK_EQUAL(json_unpack(link, "{sI sb s[{si}{si}]}", "bits_per_s", &rate,
					"discovered", &is_discovered, "ends", "gpu", &one, "gpu",
					&other),
			    0);
		CHECK_EQUAL(is_discovered, MIN(one, other) != 2);
		CHECK_EQUAL(rate, is_discovered ? units[one][other] * UNIT_BITS_PER_S : 1000000000);
	}
	json_decref(answer);
}

static void each_link_carries_its_share(struct rank *self)
{
	struct rig rig = open_rig(self, 2 * LARGE);
	struct trial rooted = { .kind = BROADCAST, .type = RAIL_U64, .op = RAIL_XOR };
	int64_t forwarded;

	CHECK_EQUAL(sum(&rig, LARGE), LARGE);
	forwarded = check_rate(self, 3.5);
	CHECK(forwarded > 0 && RELAY("reduced_bytes") > 0);
	CHECK_EQUAL(RELAY("forwarded_bytes"), forwarded);
	CHECK_EQUAL(RELAY("buffer_bytes"), BUFFER);
	CHECK_EQUAL(status_number(0, "budgets.relay_memory.used"), BUFFER);

	CHECK_EQUAL(run(&rig, rooted, LARGE), LARGE);
	forwarded += check_rate(self, 4);
	rooted.kind = REDUCE;
	rooted.root = 1;
	CHECK_EQUAL(run(&rig, rooted, LARGE), LARGE);
	forwarded += check_rate(self, 4);
	send_across(&rig, 1, 0);
	forwarded += check_rate(self, 4);
	CHECK_EQUAL(RELAY("forwarded_bytes"), forwarded);

	CHECK_EQUAL(sum(&rig, MIB), 0);
	CHECK_EQUAL(RELAY("forwarded_bytes"), forwarded);
	rig_close(&rig);
}

/* Two of the ranks share a GPU. */
static void every_kind_of_reduction_is_relayed(struct rank *self)
{
	static const struct trial trials[] = {
		/* The relay only forwards these. */
		{ .type = RAIL_F32, .op = RAIL_SUM, .exact = true },
		{ .type = RAIL_BF16, .op = RAIL_SUM, .in_place = true },
		{ .type = RAIL_I64, .op = RAIL_AVG, .kind = REDUCE, .root = 2 },
		/* It reduces these, for which a member that gives zeros would not do. */
		{ .type = RAIL_I32, .op = RAIL_MIN, .skewed = true },
		{ .type = RAIL_F64, .op = RAIL_PROD },
		{ .type = RAIL_F32, .op = RAIL_AVG, .in_place = true },
		{ .type = RAIL_F64, .op = RAIL_PREMUL_SUM },
	};
	struct rig rig = open_rig(self, 2 * LARGE);

	for (size_t i = 0; i < ARRAY_SIZE(trials); i++) {
		int64_t forwarded = RELAY("forwarded_bytes"), reduced = RELAY("reduced_bytes");

		check_context("trial %zu", i);
		CHECK_EQUAL(run(&rig, trials[i], LARGE), LARGE);
		CHECK(RELAY("forwarded_bytes") > forwarded);
		CHECK_EQUAL(RELAY("reduced_bytes") > reduced, i >= 3);
	}
	rig_close(&rig);
}

enum obstacle {
	FORBIDDEN,
	OVER_BUDGET,
	NO_CONTEXT,
	NO_MEMORY,
};

static void other_paths_serve_without_the_relay(struct rank *self)
{
	struct rig rig = open_rig(self, LARGE);

	if (self->argument == NO_MEMORY && self->rank == 0) {
		rig_take(&rig, ZERO_COPY, 0); /* by then the daemon has opened its GPUs */
		daemons_driver()->full_gpus = BIT(IDLE_GPU);
	}
	sum(&rig, LARGE);
	CHECK_EQUAL(check_rate(self, 2), 0);
	CHECK_EQUAL(status_number(0, "budgets.relay_memory.used"), 0);
	CHECK_EQUAL(status_number(0, "relaying.refusals") > 0,
		    self->argument == OVER_BUDGET || self->argument == NO_MEMORY);
	rig_close(&rig);
}

/* The GPUs stand still while it is recalled, so that the operation is sure to be under way. */
static void a_relay_is_recalled_in_mid_operation(struct rank *self)
{
	struct rig rig = open_rig(self, LONG);
	size_t count = LONG / sizeof(uint32_t);
	uint32_t *words = rig_take(&rig, ZERO_COPY, LONG);

	daemons_driver()->is_paused = true;
	CHECK_OK(queue_sum(self->comm, rig.stream, words, count, 1, NULL));
	while (status_number(0, "gpu.devices.3.kernels") +
		       status_number(0, "gpu.devices.3.copies") ==
	       0)
		watchdog_nap();
	order(self, "set link.relay=no");
	CHECK_EQUAL(RELAY("buffer_bytes"), BUFFER);
	rank_sync(self);
	daemons_driver()->is_paused = false;
	app_stream_finish(rig.stream);
	CHECK_OK(rail_comm_check(self->comm));
	check_sum(self->size, words, count, 1);
	/* All of it would have been 10/7 of the buffer. */
	CHECK(RELAY("forwarded_bytes") > 0 && RELAY("forwarded_bytes") < (int64_t)LONG);
	AWAIT(status_number(0, "budgets.relay_memory.used") == 0);
	rig_close(&rig);
}

static void a_gpus_own_job_goes_first(struct rank *self)
{
	struct rig rig = open_rig(self, LARGE);
	rail_attach_options options = { .size = sizeof(options), .dir = node_dir(0) };
	rail_client *other = NULL;
	void *memory = NULL;

	sum(&rig, LARGE);
	check_rate(self, 3.5);
	if (self->rank == 0) {
		CHECK_OK(rail_attach(&options, &other));
		CHECK_OK(rail_mem_alloc_on_device(other, MIB, IDLE_GPU, &memory));
	}
	AWAIT_WITHIN(12 * PROMPT_MS, RELAY("buffer_bytes") == 0);
	/* Any change of settings has the site ask again at once. */
	order(self, "set link.relay=yes");
	sum(&rig, LARGE);
	CHECK_EQUAL(check_rate(self, 2), 0);
	if (other) {
		CHECK_OK(rail_mem_free(other, memory));
		rail_detach(other);
	}
	order(self, "set link.relay=yes");
	sum(&rig, LARGE);
	check_rate(self, 3.5);
	rig_close(&rig);
}

static void a_fault_fails_the_operation_by_name(struct rank *self)
{
	struct rig rig = open_rig(self, LARGE);
	uint32_t *words = rig_take(&rig, ZERO_COPY, LARGE);

	rank_sync(self);
	if (self->rank == 0)
		daemons_driver()->fault_countdown = 5;
	CHECK_OK(queue_sum(self->comm, rig.stream, words, LARGE / sizeof(*words), 1, NULL));
	app_stream_finish(rig.stream);
	CHECK_ERROR(rail_comm_check(self->comm), RAIL_ERR_GPU, "node-0", "its GPU");
	rail_comm_destroy(self->comm);
	self->comm = NULL;
	rig_close(&rig);
}

static void sum_through_an_upgrade(struct rank *self)
{
	struct rig rig = open_rig(self, LARGE);
	uint32_t stop = 0;

	while (!stop) {
		sum(&rig, LARGE);
		self->job->notes[self->rank]++;
		stop = self->job->stages[STAGE_STOP];
		CHECK_OK(rail_allreduce(self->comm, &stop, &stop, 1, RAIL_U32, RAIL_MAX, NULL,
					NULL));
	}
	rig_close(&rig);
}

static void await_sums(const struct job *job, uint64_t count)
{
	for (uint64_t before = job->notes[0]; job->notes[0] < before + count;)
		watchdog_nap();
}

static void relaying_goes_on_after_an_upgrade(const struct scenario *scenario)
{
	struct job *job;
	int64_t before;

	wire(QUAD);
	job = job_start(scenario);
	await_sums(job, 1);
	before = RELAY("forwarded_bytes");
	upgrade(0, "");
	CHECK(before > 0 && RELAY("forwarded_bytes") >= before);
	before = RELAY("forwarded_bytes");
	while (RELAY("forwarded_bytes") == before)
		watchdog_nap();
	CHECK_EQUAL(status_number(0, "budgets.relay_memory.used"), BUFFER);
	stage_reach(job, STAGE_STOP);
	await_refunds(job);
}

static void sum_directly(struct rank *self)
{
	struct rig rig = open_rig(self, LARGE);

	CHECK_EQUAL(sum(&rig, LARGE), 0);
	CHECK_EQUAL(status_number(0, "gpu.devices.3.mapped_bytes"), 0);
	rig_close(&rig);
}

static void even_links_change_nothing(const struct scenario *scenario)
{
	wire(scenario->argument ? SWITCHED : "01,02,03,12,13,23");
	job_start(scenario);
}

/* In a child, since a process that has started the driver cannot fork ranks. */
static bool has_three_peers(void)
{
	pid_t child = fork();
	struct fault fault;
	int status;

	if (child == 0) {
		bool has = gpu_count(&fault) >= 3;

		for (int pair = 0; has && pair < 9; pair++)
			has = gpu_can_reach(pair / 3, pair % 3);
		_exit(!has);
	}
	CHECK(child > 0 && waitpid(child, &status, 0) == child);
	return status == 0;
}

static void work_through_the_third(struct rank *self)
{
	struct rig rig = open_rig(self, 2 * LARGE);
	struct trial exact = { .kind = ALLREDUCE, .type = RAIL_F32, .op = RAIL_SUM, .exact = true };

	CHECK_EQUAL(run(&rig, exact, LARGE), LARGE);
	send_across(&rig, 0, 1);
	CHECK(status_number(0, "gpu.devices.2.relay.forwarded_bytes") > 2 * (int64_t)LARGE);
	rig_close(&rig);
}

static void a_third_gpu_relays_for_two(const struct scenario *scenario)
{
	static const char topology[] = "[link thin]\nends = * gpu0, * gpu1\nrate = 10tbit\n"
				       "[link left]\nends = * gpu0, * gpu2\nrate = 100tbit\n"
				       "[link right]\nends = * gpu1, * gpu2\nrate = 100tbit\n";

	unsetenv("CUDA_STAND_IN_NVLINKS");
	if (!has_three_peers())
		scenario_skip("this needs three GPUs with peer access to each other");
	CHECK_EQUAL(file_write(cluster_path("gpus.conf"), topology), 0);
	node_start(0, &(struct node_spec){
			      .setting = text_of("node.topology=%s", cluster_path("gpus.conf")) });
	job_start(scenario);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		DRIVEN(links_are_discovered_and_the_file_overrules, "0"),
		ON_QUAD(each_link_carries_its_share),
		SCENARIO(every_kind_of_reduction_is_relayed, "0000", .drive = start_on_quad,
			 .limit_s = 120),
		ON_QUAD(other_paths_serve_without_the_relay, WITH(FORBIDDEN),
			.node.setting = "link.relay=no"),
		ON_QUAD(other_paths_serve_without_the_relay, WITH(OVER_BUDGET),
			.node.setting = "budget.relay_memory=15M"),
		ON_QUAD(other_paths_serve_without_the_relay, WITH(NO_CONTEXT),
			.node.setting = "node.gpus=0,1,2"),
		ON_QUAD(other_paths_serve_without_the_relay, WITH(NO_MEMORY)),
		ON_QUAD(a_relay_is_recalled_in_mid_operation),
		ON_QUAD(a_gpus_own_job_goes_first),
		ON_QUAD(a_fault_fails_the_operation_by_name),
		DRIVEN(relaying_goes_on_after_an_upgrade, "000", .main = sum_through_an_upgrade,
		       .limit_s = 120),
		DRIVEN(even_links_change_nothing, "000", .main = sum_directly, WITH(0)),
		DRIVEN(even_links_change_nothing, "000", .main = sum_directly, WITH(1)),
		DRIVEN(a_third_gpu_relays_for_two, "00", .main = work_through_the_third,
		       .limit_s = 120),
	};

	setenv("CUDA_STAND_IN_DEVICES", "4", 0);
	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
