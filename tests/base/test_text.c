/* Users' text on its way to a terminal. */
#include "base/text.h"
#include "tests/base/harness.h"

static void test_only_printable_utf8_is_kept(void **state UNUSED)
{
	static const char *const cases[][2] = {
		{ "job \"7\" %s \\", "job \"7\" %s \\" },
		{ "caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x9a\x82",
		  "caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x9a\x82" },
		{ "a\n\t\x1b[2J\x7f", "a???[2J?" },
		{ "\xc2\x9b", "??" },		/* a C1 control */
		{ "\xc0\xaf", "??" },		/* overlong */
		{ "\xed\xa0\x80", "???" },	/* a surrogate */
		{ "\xf4\x90\x80\x80", "????" }, /* past U+10FFFF */
		{ "\x80x\xe2\x82", "?x??" },	/* stray, and cut short */
	};
	char text[NAME_BYTES];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		text_copy(text, sizeof(text), cases[i][0]);
		assert_string_equal(text, cases[i][1]);
	}
}

static void test_a_copy_is_cut_to_fit(void **state UNUSED)
{
	const char unterminated[3] = { 'a', 'b', 'c' };
	char text[4];

	text_copy(text, sizeof(text), unterminated);
	assert_string_equal(text, "abc");
	text_copy(text, sizeof(text), "ab\xc3\xa9");
	assert_string_equal(text, "ab?");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_only_printable_utf8_is_kept),
		cmocka_unit_test(test_a_copy_is_cut_to_fit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
