/* The bandwidth of the reduce kernels against the driver's copy. Both count bytes read and written.
 */
#include "bundle/measure/rig.h"
#include "gpu/fold.h"

#define MOST_BUFFERS 16
#define MOST_SAMPLES 9
#define LAUNCHES_PER_SAMPLE 4
#define GOAL_PERCENT 90

static const struct shape {
	enum element_type type;
	enum reduction op;
	uint32_t sources, targets;
	bool skewed; /* one source lies an element off the others, which has no goal */
} shapes[] = {
	{ ELEMENT_F32, REDUCE_SUM, 2, 1, false },    { ELEMENT_F32, REDUCE_SUM, 2, 2, false },
	{ ELEMENT_F32, REDUCE_SUM, 8, 8, false },    { ELEMENT_BF16, REDUCE_SUM, 2, 2, false },
	{ ELEMENT_BF16, REDUCE_AVG, 8, 1, false },   { ELEMENT_BF16, REDUCE_AVG, 3, 3, false },
	{ ELEMENT_F16, REDUCE_MAX, 2, 2, false },    { ELEMENT_F64, REDUCE_SUM, 2, 2, false },
	{ ELEMENT_F8E4M3, REDUCE_SUM, 2, 2, false }, { ELEMENT_I32, REDUCE_SUM, 2, 2, false },
	{ ELEMENT_U8, REDUCE_SUM, 2, 2, false },     { ELEMENT_F32, REDUCE_SUM, 2, 2, true },
	{ ELEMENT_BF16, REDUCE_SUM, 2, 2, true },
};

static char *buffers[MOST_BUFFERS];
static size_t buffer_bytes;
static CUevent began, ended;

/* With no fold, the copy. */
static double gigabytes_per_second(const struct gpu_fold *fold)
{
	const size_t count = quick ? 1 : MOST_SAMPLES;
	const double moved = (double)buffer_bytes * LAUNCHES_PER_SAMPLE *
			     (fold ? fold->source_count + fold->target_count : 2);
	double samples[MOST_SAMPLES];

	for (size_t sample = 0; sample < count; sample++) {
		float ms;

		/* The first launch is not timed: the others are queued while it runs. */
		for (unsigned i = 0; i <= LAUNCHES_PER_SAMPLE; i++) {
			must(fold ? gpu_fold_run(gpu, stream, fold, &step_fault)
				  : gpu_copy(gpu, stream, buffers[MOST_BUFFERS - 1], buffers[0],
					     buffer_bytes, &step_fault));
			if (i == 0)
				CUDA(cuEventRecord, began, stream);
		}
		CUDA(cuEventRecord, ended, stream);
		finish();
		CUDA(cuEventElapsedTime, &ms, began, ended);
		samples[sample] = moved / ms / 1e6;
	}
	return median(samples, count);
}

/* Each source is this byte over and over: a small normal number in every type. */
#define SOURCE_BYTE 0x3c

static void check_result(const struct gpu_fold *fold)
{
	const uint64_t source = UINT64_C(0x0101010101010101) * SOURCE_BYTE;
	struct fold_source sources[MOST_BUFFERS];
	uint32_t expected[2], *found = pinned_alloc(sizeof(expected));

	for (uint32_t i = 0; i < fold->source_count; i++)
		sources[i] = (struct fold_source){ &source, NULL, 1 };
	fold_run(&(struct fold){ fold->type, fold->op, fold->source_count, 1, sources,
				 (void *[]){ expected }, sizeof(source) / element_bytes(fold->type),
				 false });
	must(gpu_copy(gpu, stream, found,
		      (char *)fold->targets[fold->target_count - 1] + buffer_bytes -
			      sizeof(expected),
		      sizeof(expected), &step_fault));
	finish();
	if (found[0] != expected[0] || found[1] != expected[1])
		step_fail("the %s %s kernel gave a wrong result", element_name(fold->type),
			  reduction_name(fold->op));
}

static void measure_shape(const struct shape *shape, double copy_speed)
{
	struct gpu_fold_source sources[MOST_BUFFERS];
	const struct gpu_fold fold = {
		.type = shape->type,
		.op = shape->op,
		.source_count = shape->sources,
		.target_count = shape->targets,
		.sources = sources,
		.targets = (void *const *)buffers + MOST_BUFFERS / 2,
		.count = buffer_bytes / element_bytes(shape->type),
	};
	double speed;

	for (uint32_t i = 0; i < shape->sources; i++)
		sources[i] = (struct gpu_fold_source){ .data = buffers[i], .weight = 1 };
	if (shape->skewed)
		sources[0].data = buffers[0] + element_bytes(shape->type);
	speed = gigabytes_per_second(&fold);
	check_result(&fold);
	report_figure(100 * speed / copy_speed, "% of copy",
		      (struct goal){ .at_least = shape->skewed ? 0 : GOAL_PERCENT },
		      "%s %s, %u in, %u out%s", element_name(shape->type),
		      reduction_name(shape->op), shape->sources, shape->targets,
		      shape->skewed ? ", misaligned" : "");
}

void measure_reduce(void)
{
	size_t free_bytes, total_bytes;
	double copy_speed;

	rig_open(0);
	must(gpu_kernels_load(gpu, &step_fault));
	CUDA(cuEventCreate, &began, CU_EVENT_DEFAULT);
	CUDA(cuEventCreate, &ended, CU_EVENT_DEFAULT);
	CUDA(cuMemGetInfo, &free_bytes, &total_bytes);
	/* Far more than any GPU's cache, where there is room. */
	buffer_bytes = quick ? 64 * KIB : 512 * MIB;
	while (buffer_bytes > MIB && buffer_bytes * (MOST_BUFFERS + 2) > free_bytes)
		buffer_bytes /= 2;
	for (size_t i = 0; i < MOST_BUFFERS; i++) {
		buffers[i] = device_alloc(buffer_bytes + sizeof(uint64_t));
		must(gpu_fill(gpu, stream, buffers[i], SOURCE_BYTE, buffer_bytes + sizeof(uint64_t),
			      &step_fault));
	}
	copy_speed = gigabytes_per_second(NULL);
	report_figure(copy_speed, "GB/s", NO_GOAL, "device-to-device copy of %zu KiB",
		      (size_t)(buffer_bytes / KIB));
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
		measure_shape(&shapes[i], copy_speed);
}
