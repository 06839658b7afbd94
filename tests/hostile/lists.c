/* Lists of messages that a client has bent, as the daemon walks them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "ipc/match.h"

#define RANKS 8

static struct site site;
static uint64_t mapped_bytes;

static int open_site(UNUSED void **state)
{
	static const uint32_t site_of[RANKS] = { 0, 1, 1, 1, 1, 1, 1, 1 };
	static const struct site_host host;
	struct tuning tuning = tuning_default(8);
	struct topology *topology;
	void *segment;

	assert_int_equal(topology_new(RANKS, site_of, &topology), 0);
	mapped_bytes = segment_layout(topology, 0, &tuning).end;
	segment = mmap(NULL, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		       0);
	assert_true(segment != MAP_FAILED);
	return site_open(&site, &host, segment, topology, 0, &tuning, "bent", SITE_DAEMON);
}

static int close_site(UNUSED void **state)
{
	site_close(&site);
	return munmap(site.header, mapped_bytes);
}

static struct entry_list circle_of(uint32_t entries)
{
	for (uint32_t id = 1; id <= entries; id++)
		site.mailboxes[message_rank(id)].entries[message_index(id)].next = id % entries + 1;
	return (struct entry_list){ 1, entries };
}

/* As the outbox is sent: a few entries in each round, even after the job has gone. */
static void test_a_circle_taken_in_parts_runs_out(UNUSED void **state)
{
	for (uint32_t entries = 1; entries < 5; entries++) {
		struct entry_list list = circle_of(entries);

		for (uint32_t taken = 0; list.head; taken++) {
			struct entry_walk walk = entry_walk_start(&site, &list);

			assert_true(taken <= entries);
			entry_walk_remove(&site, &list, &walk);
		}
	}
}

static void test_clearing_the_abort_word_buys_no_more_work(UNUSED void **state)
{
	struct entry_list list = circle_of(3);

	site_fail_corrupt(&site, "nonsense");
	site.header->failed_by = 0;
	assert_false(site_hold(&site));
	assert_null(entry_walk_start(&site, &list).entry);
}

static void test_waiting_receives_are_bounded_by_one_mailbox(UNUSED void **state)
{
	site.members[0].match.waiting = circle_of(1);
	message_at(&site, 1)->partner = message_id(1, 0);
	site.members[0].slots_busy = UINT32_MAX;
	match_run(&site, 0);
	assert_true(site_failed(&site));
	assert_in_range(site.entries_walked, MAILBOX_ENTRIES, MAILBOX_ENTRIES + 8);
}

#define CASE(function) cmocka_unit_test_setup_teardown(function, open_site, close_site)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(test_a_circle_taken_in_parts_runs_out),
		CASE(test_clearing_the_abort_word_buys_no_more_work),
		CASE(test_waiting_receives_are_bounded_by_one_mailbox),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
