/* The fat binaries of gpu/kernels/, which embed.sh turns into this table. */
#pragma once

struct gpu_image {
	const char *name;
	const void *start;
};

/* Ends with a null name. A build without nvcc has nothing else. */
extern const struct gpu_image gpu_images[];
