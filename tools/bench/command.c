/* railctl bench: one rank's life, from joining through the sweep to its exit status. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/element.h"
#include "tools/bench/one_sided/trial.h"
#include "tools/bench/report.h"
#include "tools/cli.h"

struct bench {
	struct settings settings;
	rail_client *client;
	struct rig rig;
	struct report report;
	bool any_wrong;
};

/* Passes on the result of a call to the library or the device, printing its error. */
static int explain(const struct bench *bench, int result)
{
	const struct fault *on_device = &bench->rig.device.fault;
	const char *text = on_device->code ? on_device->text : rail_last_error();

	if (result < 0 && bench->rig.call.comm)
		cli_error("rank %d: %s", bench->rig.call.rank, text);
	else if (result < 0)
		cli_error("%s", text);
	return result;
}

static int join(struct bench *bench)
{
	const rail_comm_options options = { .size = sizeof(options),
					    .name = "bench",
					    .timeout_ns = bench->settings.timeout_s * NS_PER_S };
	struct call *call = &bench->rig.call;
	int r = rail_attach(NULL, &bench->client);

	if (r >= 0)
		r = rail_comm_join_env(bench->client, &options, &call->comm);
	if (r < 0)
		return explain(bench, r);
	call->rank = rail_comm_rank(call->comm);
	call->ranks = rail_comm_size(call->comm);
	return 0;
}

static int allocate_buffer(struct bench *bench, char **buffer)
{
	size_t bytes =
		bench->settings.max_bytes + (bench->settings.misalignment + 1) * sizeof(double);
	enum buffer_source source = bench->settings.memory;
	void *memory = NULL;
	int r;

	if (source == FROM_RAIL || source == FROM_RAIL_ON_DEVICE) {
		rail_mem_kind kind = source == FROM_RAIL ? RAIL_MEM_HOST : RAIL_MEM_DEVICE;

		r = explain(bench, rail_mem_alloc(bench->client, bytes, kind, &memory));
	} else if (source == FROM_CUDA_MALLOC) {
		r = explain(bench, device_allocate(&bench->rig.device, bytes, &memory));
	} else {
		r = -posix_memalign(&memory, (size_t)getpagesize(), bytes);
		if (r < 0)
			cli_error("cannot allocate %zu bytes; lower -e", bytes);
		else
			memset(memory, 0, bytes);
	}
	*buffer = memory;
	return r;
}

static int equip_gpu(struct bench *bench)
{
	struct rig *rig = &bench->rig;
	int r = explain(bench, device_open(&rig->device, bench->settings.gpu, rig->call.rank));

	if (r < 0)
		return r;
	rig->window = malloc(WINDOW_BYTES);
	if (!rig->window) {
		cli_error("out of memory");
		return -ENOMEM;
	}
	rig->on_stream = (rail_options){ .size = sizeof(rig->on_stream),
					 .flags = RAIL_ON_STREAM,
					 .stream = rig->device.stream };
	if (bench->settings.operation->traits & TRAIT_SLICES)
		rig->on_stream.flags |= RAIL_IN_SLICES;
	rig->call.plain_options = &rig->on_stream;
	rig->call.options.flags |= rig->on_stream.flags;
	rig->call.options.stream = rig->device.stream;
	return 0;
}

static int equip(struct bench *bench)
{
	struct rig *rig = &bench->rig;
	struct call *call = &rig->call;
	size_t ranks = (size_t)call->ranks;
	int r;

	rig->settings = &bench->settings;
	rig->pattern.rank = call->rank;
	rig->pattern.ranks = call->ranks;
	rig->pattern.exact = bench->settings.exact;
	rig->pattern.reduces = bench->settings.operation->traits & TRAIT_REDUCES;
	call->options.size = sizeof(call->options);
	call->options.flags = bench->settings.exact ? RAIL_EXACT : 0;

	rig->gathered = calloc(ranks, sizeof(*rig->gathered));
	call->counts = calloc(ranks, sizeof(*call->counts));
	call->offsets = calloc(ranks, sizeof(*call->offsets));
	call->blocks = calloc(ranks, sizeof(*call->blocks));
	if (!rig->gathered || !call->counts || !call->offsets || !call->blocks) {
		cli_error("out of memory");
		return -ENOMEM;
	}
	r = settings_use_gpu(&bench->settings) ? equip_gpu(bench) : 0;
	if (r >= 0)
		r = allocate_buffer(bench, &rig->buffers[0]);
	return r < 0 ? r : allocate_buffer(bench, &rig->buffers[1]);
}

static void release(struct bench *bench)
{
	struct rig *rig = &bench->rig;

	if (rig->call.comm)
		rail_comm_destroy(rig->call.comm);
	if (bench->client)
		rail_detach(bench->client);
	for (size_t i = 0; i < ARRAY_SIZE(rig->buffers); i++) {
		if (bench->settings.memory == FROM_MALLOC)
			free(rig->buffers[i]);
		else if (bench->settings.memory == FROM_CUDA_MALLOC)
			device_free(&rig->device, rig->buffers[i]);
	}
	device_close(&rig->device);
	free(rig->window);
	free(rig->gathered);
	free(rig->call.counts);
	free(rig->call.offsets);
	free(rig->call.blocks);
	report_release(&bench->report);
}

static int measure_size(struct bench *bench, uint64_t bytes)
{
	const struct operation *operation = bench->settings.operation;
	bool has_in_place = operation->traits & TRAIT_IN_PLACE;
	struct measurement out_of_place = { 0 }, in_place = { 0 };
	struct call *call = &bench->rig.call;
	int r;

	operation_lay_out(operation, call, bytes / rail_type_size(call->type));
	r = measure(&bench->rig, false, &out_of_place);
	if (r >= 0 && has_in_place)
		r = measure(&bench->rig, true, &in_place);
	if (r < 0)
		return explain(bench, r);
	bench->any_wrong |= out_of_place.wrong || in_place.wrong || bench->rig.saw_wrong;
	if (call->rank == 0)
		report_row(&bench->report, call, &out_of_place, has_in_place ? &in_place : NULL);
	return 0;
}

static int sweep_roots_and_sizes(struct bench *bench)
{
	const struct settings *settings = &bench->settings;
	struct call *call = &bench->rig.call;
	int r = 0;

	for (call->root = 0; call->root < call->ranks; call->root++) {
		if (settings->root != EVERY_ROOT && settings->root != (uint64_t)call->root)
			continue;
		for (uint64_t bytes = settings->min_bytes; bytes <= settings->max_bytes && r >= 0;
		     bytes = settings_next_size(settings, bytes))
			r = measure_size(bench, bytes);
	}
	return r;
}

static int sweep(struct bench *bench)
{
	struct pattern *pattern = &bench->rig.pattern;
	struct call *call = &bench->rig.call;

	for_each_bit(type, bench->settings.types) {
		for_each_bit(op, bench->settings.ops) {
			int r;

			if (!reduction_applies((enum reduction)op, (enum element_type)type))
				continue;
			call->type = pattern->type = (rail_type)type;
			call->op = pattern->op = (rail_op)op;
			call->options.scalar = op == RAIL_PREMUL_SUM ? pattern->scalar : NULL;
			pattern_prepare(pattern);
			r = sweep_roots_and_sizes(bench);
			if (r < 0)
				return r;
		}
	}
	return 0;
}

static int run_trial(struct bench *bench)
{
	const struct call *call = &bench->rig.call;
	struct trial trial = { .settings = &bench->settings,
			       .report = &bench->report,
			       .client = bench->client,
			       .comm = call->comm,
			       .rank = (uint32_t)call->rank,
			       .ranks = (uint32_t)call->ranks };
	int r = trial_run(&trial);

	bench->any_wrong |= trial.any_wrong;
	bench->rig.saw_wrong |= trial.saw_wrong;
	return r;
}

static int perform(struct bench *bench)
{
	const struct settings *settings = &bench->settings;
	const struct call *call = &bench->rig.call;
	bool is_trial = settings->trial.kind != TRIAL_NONE;

	if (join(bench) < 0)
		return EXIT_FAILURE;
	if (settings_fit(settings, call->ranks) < 0)
		return EXIT_USAGE;
	if (!is_trial && equip(bench) < 0)
		return EXIT_FAILURE;
	if (call->rank == 0 &&
	    report_begin(&bench->report, settings, call->ranks,
			 bench->rig.device.gpu ? bench->rig.device.gpu->info.name : NULL) < 0)
		return EXIT_FAILURE;
	for (uint64_t cycle = 0; !settings->cycles || cycle < settings->cycles; cycle++)
		if ((is_trial ? run_trial(bench) : sweep(bench)) < 0)
			return EXIT_FAILURE;
	if (call->rank == 0 && report_end(&bench->report) < 0)
		return EXIT_FAILURE;
	/* A launcher may end the job at the first bad status, so the report is out by then. */
	if (explain(bench, rail_barrier(call->comm, NULL, NULL)) < 0)
		return EXIT_FAILURE;
	if (bench->rig.saw_wrong)
		cli_error("rank %d: %s gave wrong values", call->rank, settings->operation->name);
	return bench->any_wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}

int bench_main(int argc, char **argv)
{
	static struct bench bench;
	int status = settings_parse(&bench.settings, argc, argv);

	if (status)
		return status == SETTINGS_HELP_SHOWN ? EXIT_SUCCESS : EXIT_USAGE;
	if (!cli_is_launched()) {
		cli_error("bench is one rank of a job, so it needs a launcher. Try: "
			  "railctl run -n 2 -- railctl bench %s",
			  bench.settings.operation->name);
		return EXIT_USAGE;
	}
	status = perform(&bench);
	release(&bench);
	return status;
}
