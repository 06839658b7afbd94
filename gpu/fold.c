/* Launches the kernels of gpu/kernels/fold.c. */
#include "gpu/fold.h"

#include "gpu/fold_split.h"
#include "gpu/launch.h"

struct destination {
	struct gpu *gpu;
	CUstream stream;
};

static int launch_on_stream(void *state, const struct fold_launch *launch, struct fault *fault)
{
#define X(name, type) [type] = #name,
	static const char *const names[ELEMENT_TYPES] = { FOLD_KERNELS(X) };
#undef X
	const struct destination *to = state;

	return gpu_launch(to->gpu, to->stream, names[launch->type],
			  (struct gpu_grid){ launch->blocks, FOLD_BLOCK_THREADS },
			  &launch->arguments, sizeof(launch->arguments), fault);
}

int gpu_fold_run(struct gpu *gpu, CUstream stream, const struct gpu_fold *fold, struct fault *fault)
{
	return fold_split(fold, launch_on_stream, &(struct destination){ gpu, stream }, fault);
}

int gpu_fold_copy(struct gpu *gpu, CUstream stream, void *const *targets, uint32_t target_count,
		  const void *source, size_t bytes, struct fault *fault)
{
	/* Wide elements take fewer instructions, but a head is made of whole ones. */
	const enum element_type type = (bytes | (uintptr_t)source) % 4 ? ELEMENT_U8 : ELEMENT_U32;
	void *others[GPU_FOLD_MAX_TARGETS];
	struct gpu_fold fold = {
		.type = type,
		.op = REDUCE_SUM,
		.source_count = 1,
		.sources = &(struct gpu_fold_source){ .data = source },
		.targets = others,
		.count = bytes / element_bytes(type),
	};

	if (target_count > GPU_FOLD_MAX_TARGETS)
		return fault_set(fault, -EINVAL, "a copy on a GPU takes up to %u targets, not %u",
				 GPU_FOLD_MAX_TARGETS, target_count);
	for (uint32_t i = 0; i < target_count; i++)
		if (targets[i] != source)
			others[fold.target_count++] = targets[i];
	return fold.target_count ? gpu_fold_run(gpu, stream, &fold, fault) : 0;
}
