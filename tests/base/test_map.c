/* The hash map against an array, under seeded puts and removals. */
#include "base/map.h"
#include "tests/base/harness.h"

#define MOST_KEYS 256
#define STEPS 2000

static void follow_model(uint64_t seed, size_t key_count)
{
	static char values[STEPS];
	uint64_t keys[MOST_KEYS] = { 0, UINT64_MAX };
	void *model[MOST_KEYS] = { 0 };
	struct map map = { 0 };

	for (size_t i = 2; i < key_count; i++)
		keys[i] = random_next(&seed);
	for (size_t step = 0; step < STEPS; step++) {
		size_t which = random_next(&seed) % key_count, present = 0;

		if (random_next(&seed) % 3) {
			model[which] = &values[step];
			assert_int_equal(map_put(&map, keys[which], model[which]), 0);
		} else {
			assert_ptr_equal(map_remove(&map, keys[which]), model[which]);
			model[which] = NULL;
		}
		for (size_t i = 0; i < key_count; i++) {
			assert_ptr_equal(map_get(&map, keys[i]), model[i]);
			present += model[i] != NULL;
		}
		assert_int_equal(map.count, present);
	}
	map_clear(&map);
	assert_null(map_get(&map, keys[0]));
}

/* Small tables make runs that wrap around the end. */
static void test_follows_a_model(void **state UNUSED)
{
	for (uint64_t seed = 0; seed < 100; seed++)
		follow_model(seed, 3 + seed % 13);
	follow_model(100, MOST_KEYS);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_follows_a_model) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
