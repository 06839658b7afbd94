/* A build without nvcc differs from others only in its table of images, which this one replaces. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "gpu/images.h"
#include "gpu/memory.h"

const struct gpu_image gpu_images[] = { { 0 } };

static void asking_for_a_gpu_says_why_there_is_none(UNUSED void **state)
{
	struct fault fault;
	struct gpu *gpu;

	assert_int_equal(gpu_open(0, &gpu, &fault), GPU_FAULT_ABSENT);
	assert_non_null(strstr(fault.text, "built without CUDA"));
	assert_false(gpu_driver_is_loaded());
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		asking_for_a_gpu_says_why_there_is_none) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
