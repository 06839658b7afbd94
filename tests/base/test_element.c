/* Names, and single elements against the scalar reference. */
#include <fenv.h>
#include <math.h>

#include "base/element.h"
#include "tests/base/harness.h"
#include "tests/base/reference.h"

static uint64_t stored(enum element_type type, double value)
{
	uint64_t bits = 0;

	element_store(type, &bits, value);
	return bits;
}

static void test_names(void **state UNUSED)
{
	assert_string_equal(element_name(ELEMENT_I8), "int8");
	assert_string_equal(element_name(ELEMENT_F16), "half");
	assert_string_equal(element_name(ELEMENT_BF16), "bfloat16");
	assert_string_equal(element_name(ELEMENT_F8E5M2), "f8e5m2");
	assert_string_equal(element_name(ELEMENT_TYPES), "unknown");
	assert_string_equal(reduction_name(REDUCE_PREMUL_SUM), "mulsum");
	assert_string_equal(reduction_name(REDUCE_XOR), "xor");
	assert_string_equal(reduction_name((enum reduction) - 1), "unknown");
}

/* The pattern's value, the point halfway to the next, and the doubles either side of that. */
static void check_pattern(enum element_type type, uint64_t bits)
{
	double value = reference_decode(type, bits);
	double middle = (value + reference_decode(type, bits + 1)) / 2;
	const double points[] = {
		value,	   middle,   nextafter(middle, 0), nextafter(middle, 2 * middle),
		3 * value, value / 3
	};

	for (size_t i = 0; i < ARRAY_SIZE(points); i++)
		assert_int_equal(stored(type, points[i]), reference_encode(type, points[i]));
}

static void test_floats(void **state UNUSED)
{
	uint64_t seed = 1;

	for (enum element_type type = ELEMENT_F16; type < ELEMENT_TYPES; type++) {
		for (uint64_t i = 0; i < BIT(16); i++) {
			double any = reference_decode(ELEMENT_F64, random_next(&seed));

			check_pattern(type, element_bytes(type) <= 2 ? i : random_next(&seed));
			assert_int_equal(stored(type, any), reference_encode(type, any));
		}
	}
}

static void test_storing_ignores_the_rounding_mode(void **state UNUSED)
{
	uint64_t bits;

	assert_int_equal(fesetround(FE_UPWARD), 0);
	bits = stored(ELEMENT_F32, 1 + 0x1p-30);
	fesetround(FE_TONEAREST);
	assert_int_equal(bits, 0x3f800000);
}

static void test_integers_truncate_and_wrap(void **state UNUSED)
{
	assert_int_equal(stored(ELEMENT_I8, -2.9), 0xfe);
	assert_int_equal(stored(ELEMENT_U8, 257), 1);
	assert_int_equal(stored(ELEMENT_U32, -1), UINT32_MAX);
	assert_int_equal(stored(ELEMENT_U64, 0x1.8p63), BIT(63) | BIT(62));
	assert_int_equal(stored(ELEMENT_I64, NAN), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_names),
		cmocka_unit_test(test_floats),
		cmocka_unit_test(test_storing_ignores_the_rounding_mode),
		cmocka_unit_test(test_integers_truncate_and_wrap),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
