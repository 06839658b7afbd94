/* The shipped config against the table of settings, and against what a handover keeps. */
#include <ctype.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/config_change.h"
#include "daemon/config_table.h"
#include "daemon/config_topology.h"
#include "daemon/handover/parts.h"
#include "tests/config/support.h"

#define MAX_ENTRIES 64

/* A line such as "#rate = auto", with what the note above it says. */
struct entry {
	char name[2 * NAME_BYTES], value[NAME_BYTES];
	bool is_example, needs_idle;
};

static struct entry entries[MAX_ENTRIES];
static size_t entry_count;
static const char *shipped;
static struct config one, other;

static void read_entries(void)
{
	char line[LINE_BYTES], section[NAME_BYTES] = "", key[NAME_BYTES];
	FILE *file = fopen(shipped, "re");
	struct entry entry = { 0 };

	assert_non_null(file);
	entry_count = 0;
	while (fgets(line, sizeof(line), file) && strncmp(line, "#[tenant", 8) != 0) {
		sscanf(line, "[%63[a-z]]", section);
		if (sscanf(line, "#%63[a-z_] = %63[^\n]", key, entry.value) == 2) {
			snprintf(entry.name, sizeof(entry.name), "%s.%s", section, key);
			assert_true(entry_count < MAX_ENTRIES);
			entries[entry_count++] = entry;
		} else if (*line == '\n') {
			entry = (struct entry){ 0 };
		} else {
			entry.is_example |= strstr(line, "Example.") != NULL;
			entry.needs_idle |= strstr(line, "(idle)") != NULL;
		}
	}
	fclose(file);
}

static const struct entry *entry_named(const char *name)
{
	for (size_t i = 0; i < entry_count; i++)
		if (!strcmp(entries[i].name, name))
			return &entries[i];
	fail_msg("systemd/railyard.conf lacks %s", name);
	abort();
}

static void load(struct config *config, const char *const *argv)
{
	struct fault fault;
	int argc = 0;

	while (argv[argc])
		argc++;
	config_release_topology(config);
	if (config_load(config, argc, (char **)argv, &fault) < 0)
		fail_msg("%s", fault.text);
}

static void refuse_difference(UNUSED void *context, const char *setting, UNUSED bool is_live)
{
	fail_msg("%s differs", setting);
}

static void lists_every_setting_with_its_default(UNUSED void **state)
{
	char assignment[LINE_BYTES];

	read_entries();
	load(&one, LIST("raild"));
	load(&other, LIST("raild", "--config", shipped));
	config_compare(&one, &other, refuse_difference, NULL);
	for (const struct setting *at = settings; at->name; at++) {
		const struct entry *entry = at->bytes ? entry_named(at->name) : NULL;

		if (!entry || entry->is_example)
			continue;
		snprintf(assignment, sizeof(assignment), "%s=%s", entry->name, entry->value);
		load(&other, LIST("raild", "--set", assignment));
		config_compare(&one, &other, refuse_difference, NULL);
	}
}

static void loads_with_every_line_in_force(UNUSED void **state)
{
	FILE *from = fopen(shipped, "re"), *to = fopen("all.conf", "we");
	char line[LINE_BYTES];

	assert_true(from && to);
	while (fgets(line, sizeof(line), from))
		fputs(line + (*line == '#' && !isspace((unsigned char)line[1])), to);
	fclose(from);
	fclose(to);
	write_text("key", "0123456789abcdef0123456789abcdef");
	write_text("topology.conf", "");
	load(&one, LIST("raild", "--config", "all.conf"));
	assert_true(one.has_key && tenant_section_find(&one.tenants, "research"));
}

static void hand_over(struct config *from, struct config *to)
{
	struct archive_file saved, loaded;
	int memfd;

	config_keep(from, archive_file_new(&saved));
	memfd = archive_file_write(&saved);
	assert_true(memfd >= 0);
	config_keep(to, archive_file_read(&loaded, memfd, NULL, 0));
	assert_string_equal(loaded.fault.text, "");
	close(memfd);
	archive_file_free(&saved);
	archive_file_free(&loaded);
}

static bool differs(const struct setting *setting)
{
	return memcmp((char *)&one + setting->offset, (char *)&other + setting->offset,
		      setting->bytes) != 0;
}

static void give_a_link(struct config *config)
{
	struct cabling_link link = { .ends = { 0, 1 }, .bits_per_s = 1 };
	struct cabling *cabling = calloc(1, sizeof(*cabling));

	link.addresses[0] = link.addresses[1] = config->listen[0];
	assert_non_null(cabling);
	assert_int_equal(cabling_add_end(cabling, config->node_name, WHOLE_NODE), 0);
	assert_int_equal(cabling_add_end(cabling, "neighbour", WHOLE_NODE), 1);
	assert_int_equal(cabling_add_link(cabling, &link), 0);
	config_set_topology(config, cabling);
}

static void load_unusual(struct config *config)
{
	write_text("key", "0123456789abcdef0123456789abcdef");
	write_text("unusual.conf",
		   "[node]\nname=a-name-that-is-longer-than-this-host's\nkey_file=key\n"
		   "listen=127.0.0.1:1,127.0.0.1:2\nport_fallback=yes\nidle_exit=1s\n"
		   "sysfs=/elsewhere\nbypass=no\ngpus=none\n"
		   "[link]\ntransport=ofi\nrate=1gbit\ntimeout=1s\nrelay=no\nprovider=efa\n"
		   "nics=a,b:2\ngpu_direct=no\ntraffic_class=106\nservice_level=3\npkey_index=1\n"
		   "[budget]\nqps=1\nclients=1\ncommunicators=1\nmemory=1M\nsignals=1\n"
		   "counters=1\npinned=1M\ngpu_memory=1M\nrelay_memory=1M\n"
		   "[engine]\nslots=1\nthreads=2\nio_uring=no\nrail_threads=1,0\npin=yes\n"
		   "realtime=yes\n"
		   "[cost]\nmodel=efa\nefa=link_qp_counters=9,context_qps=9,peer_qps=9\n"
		   "verbs=signal_qps=9,qp_counters=9\n");
	load(config, LIST("raild", "--config", "unusual.conf"));
	give_a_link(config);
}

static void a_handover_keeps_just_those_marked_idle(UNUSED void **state)
{
	read_entries();
	for (int is_back = 0; is_back < 2; is_back++) {
		load_unusual(is_back ? &other : &one);
		load(is_back ? &one : &other, LIST("raild"));
		for (const struct setting *at = settings; at->name; at++)
			if (at->bytes && !differs(at))
				fail_msg("this test must give %s an unusual value", at->name);
		hand_over(&one, &other);
		for (const struct setting *at = settings; at->name; at++)
			if (at->bytes && differs(at) == entry_named(at->name)->needs_idle)
				fail_msg("%s is %s", at->name, differs(at) ? "not kept" : "kept");
	}
}

int main(int argc, char **argv)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, scratch_setup, scratch_teardown)
	const struct CMUnitTest tests[] = {
		TEST(lists_every_setting_with_its_default),
		TEST(loads_with_every_line_in_force),
		TEST(a_handover_keeps_just_those_marked_idle),
	};

	if (argc != 2 || sodium_init() < 0)
		return EXIT_FAILURE;
	shipped = argv[1];
	return cmocka_run_group_tests(tests, NULL, NULL);
}
