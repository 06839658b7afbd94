/* The ledger's budgets. */
#include "base/budget.h"
#include "tests/daemon/testing.h"

static void grants_are_all_or_nothing(UNUSED void **state)
{
	struct charge first = { 0 }, second = { 0 };
	struct budget budget;
	struct fault fault;

	budget_init(&budget, "queue pairs", "budget.qps", 10);
	assert_int_equal(charge_take(&first, &budget, 7, "a", &fault), 0);
	assert_int_equal(charge_take(&second, &budget, 4, "b", &fault), FAULT_LIMIT);
	assert_int_equal(charge_take(&second, &budget, UINT64_MAX - 3, "b", &fault), FAULT_LIMIT);
	charge_refund(&second);
	assert_int_equal(budget.used, 7);
	assert_int_equal(charge_take(&second, &budget, 3, "b", &fault), 0);
	assert_int_equal(budget.used, 10);

	charge_refund(&first);
	charge_refund(&first);
	assert_int_equal(budget.used, 3);
	charge_refund(&second);
	assert_int_equal(budget.used, 0);
	assert_true(list_empty(&budget.holdings));
}

static void a_refusal_names_the_largest_holders(UNUSED void **state)
{
	static const char *const holders[] = { "a", "b", "c", "d", "a", "e", "f" };
	static const uint64_t amounts[] = { 3, 1, 5, 4, 3, 2, 9 };
	struct charge charges[ARRAY_SIZE(holders)], refused = { 0 };
	struct budget budget;
	struct fault fault;

	budget_init(&budget, "queue pairs", "budget.qps", 30);
	for (size_t i = 0; i < ARRAY_SIZE(charges); i++)
		assert_int_equal(charge_take(&charges[i], &budget, amounts[i], holders[i], &fault),
				 0);
	charge_refund(&charges[6]);
	assert_int_equal(charge_take(&refused, &budget, 13, "g", &fault), FAULT_LIMIT);
	assert_string_equal(
		fault.text,
		"over the budget for queue pairs: need 13, limit 30, in use 18, held by "
		"a (6), c (5), d (4) and 2 more; raise budget.qps");
	for (size_t i = 0; i < ARRAY_SIZE(charges); i++)
		charge_refund(&charges[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(grants_are_all_or_nothing),
		cmocka_unit_test(a_refusal_names_the_largest_holders),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
