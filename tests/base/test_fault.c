/* Errors with their explanations. */
#include "base/fault.h"
#include "tests/base/harness.h"

static void test_text_is_printable_and_cut_to_fit(void **state UNUSED)
{
	struct fault fault;

	assert_int_equal(fault_set(&fault, FAULT_LIMIT, "job %s", "a\nb"), FAULT_LIMIT);
	assert_int_equal(fault.code, FAULT_LIMIT);
	assert_string_equal(fault.text, "job a?b");
	fault_append(&fault, "%1000s", "");
	fault_append(&fault, "more");
	assert_int_equal(strlen(fault.text), FAULT_TEXT_BYTES - 1);
	assert_memory_equal(fault.text, "job a?b ", 8);
}

static void assert_ranks_read(size_t count, const char *text)
{
	uint32_t ranks[56];
	struct fault fault = { 0 };

	for (uint32_t i = 0; i < ARRAY_SIZE(ranks); i++)
		ranks[i] = 3 + 2 * i;
	fault_append_ranks(&fault, ranks, count);
	assert_string_equal(fault.text, text);
}

static void test_ranks(void **state UNUSED)
{
	assert_ranks_read(1, "rank 3");
	assert_ranks_read(2, "ranks 3, 5");
	assert_ranks_read(16, "ranks 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31, 33");
	assert_ranks_read(
		56, "ranks 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31, 33 and 40 more");
}

static void test_a_foreign_fault_is_made_safe(void **state UNUSED)
{
	static const int32_t not_errors[] = { 0, 7, -4096, INT32_MIN };
	struct fault fault, foreign = { .code = FAULT_LINK };

	memset(foreign.text, '\033', sizeof(foreign.text));
	assert_int_equal(fault_import(&fault, &foreign), FAULT_LINK);
	assert_int_equal(strspn(fault.text, "?"), FAULT_TEXT_BYTES - 1);
	assert_int_equal(fault.text[FAULT_TEXT_BYTES - 1], '\0');
	for (size_t i = 0; i < ARRAY_SIZE(not_errors); i++) {
		foreign.code = not_errors[i];
		assert_int_equal(fault_import(&fault, &foreign), -EPROTO);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_text_is_printable_and_cut_to_fit),
		cmocka_unit_test(test_ranks),
		cmocka_unit_test(test_a_foreign_fault_is_made_safe),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
