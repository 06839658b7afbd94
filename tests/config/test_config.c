/* raild's command line and INI file. Every address here is numeric, so nothing is looked up. */
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "daemon/config.h"
#include "tests/config/support.h"

#define KEY "0123456789abcdef0123456789abcdef"
#define LOAD(...) load(LIST("raild", __VA_ARGS__))

static struct config config;
static struct fault fault;

static int load(const char *const *argv)
{
	int argc = 0;

	while (argv[argc])
		argc++;
	fault = (struct fault){ 0 };
	return config_load(&config, argc, (char **)argv, &fault);
}

static int load_file(const char *text)
{
	write_text("a.ini", text);
	return LOAD("--config", "a.ini");
}

#define assert_refused(result, part)               \
	do {                                       \
		assert_true((result) < 0);         \
		assert_contains(fault.text, part); \
	} while (0)

static void has_defaults(UNUSED void **state)
{
	assert_int_equal(load(LIST("raild")), 0);
	assert_string_equal(config.dir, "/run/railyard");
	assert_string_equal(config.transport, "auto");
	assert_int_equal(config.listen_mode, LISTEN_DEFAULT);
	assert_int_equal(config.peer_timeout_ns, 30 * NS_PER_S);
	assert_int_equal(config.slots, 8);
	assert_true(config.node_name[0] && config.max_memory_bytes > MIB);
	assert_false(config.has_key || config.port_fallback || config.idle_exit_ns ||
		     config.link_bits_per_s);
}

static void reads_every_setting(UNUSED void **state)
{
	write_text("key", KEY);
	assert_int_equal(
		load_file("[node]\nname = n0\nlisten = 127.0.0.1:1, 0.0.0.0\n"
			  "key_file = key\nidle_exit = 500ms\nport_fallback = yes\n"
			  "[link]\ntransport = TCP\nrate = 2.5gbit\ntimeout = 2min\n"
			  "relay = no\n"
			  "[budget]\nqps = 3\nclients = 4\ncommunicators = 5\nmemory = 6G\n"
			  "[engine]\nslots = 32\nthreads = 2\nio_uring = no\n"),
		0);
	assert_string_equal(config.node_name, "n0");
	assert_int_equal(config.listen_mode, LISTEN_GIVEN);
	assert_int_equal(config.listen_count, 2);
	assert_int_equal(config.listen[0].port, 1);
	assert_int_equal(config.listen[1].port, DEFAULT_PORT);
	assert_true(config.has_key && config.port_fallback);
	assert_int_equal(config.idle_exit_ns, 500 * NS_PER_MS);
	assert_string_equal(config.transport, "tcp");
	assert_int_equal(config.link_bits_per_s, 2500000000);
	assert_int_equal(config.peer_timeout_ns, 120 * NS_PER_S);
	assert_false(config.relay);
	assert_int_equal(config.max_qps, 3);
	assert_int_equal(config.max_clients, 4);
	assert_int_equal(config.max_communicators, 5);
	assert_int_equal(config.max_memory_bytes, 6 * GIB);
	assert_int_equal(config.slots, 32);
	assert_int_equal(config.threads, 2);
	assert_int_equal(config.uring, URING_OFF);
}

static void reads_files_as_people_save_them(UNUSED void **state)
{
	static const char *const files[] = {
		"[link]\r\nrate = 2gbit\r\n\r\n[engine]\r\nslots = 3\r\n",
		"\xef\xbb\xbf[link]\nrate=2gbit\n[engine]\nslots=3",
		"\xef\xbb\xbf[link]\nrate=2gbit\n\xef\xbb\xbf[engine]\nslots=3",
		"  [ Link ]  \n\tRATE\t=\t2 Gbit/s \n[ENGINE]\nSlots: 03\n",
		"[link]\n  relay = on\n  rate = 2000mbit\n[engine]\n  threads = 1\n    slots = 3\n",
		"[link]\nrate = \"2gbit\"\n[engine]\nslots = '3' # quoted\n",
		"# caf\xe9\n[link] ; fast\nrate = 2gbit ; a\n[engine]# b\nslots = 3\t# c\n",
		"[link]\n[engine]\nslots = 3\n[link]\nrate = 2gbit\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		if (load_file(files[i]) != 0)
			fail_msg("file %zu: %s", i, fault.text);
		assert_int_equal(config.link_bits_per_s, 2000000000);
		assert_int_equal(config.slots, 3);
	}
}

static void names_the_line_of_a_mistake(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "[engine]\n\nslots = 33\n",
		  "a.ini:3: engine.slots = 33: expected a whole number from 1 to 32" },
		{ "[engine]\nslots =\n", "a.ini:2: engine.slots = (empty): expected" },
		{ "[engine]\nslot = 1\n",
		  "a.ini:2: unknown setting engine.slot; [engine] has slots" },
		{ "[link]\nslots = 1\n", "did you mean engine.slots?" },
		{ "\n[egnine]\n", "a.ini:2: unknown section [egnine]; the sections are node" },
		{ "slots = 1\n", "a.ini:1: slots comes before any heading" },
		{ "[engine] slots = 1\n", "a.ini:1: expected a heading" },
		{ "[engine\n", "a.ini:1: expected a heading" },
		{ "[engine]\nslots 1\nthreads = 0\n", "a.ini:2: expected KEY = VALUE" },
		{ "[engine]\nslots = 1\n[engine]\nSLOTS = 1\n",
		  "a.ini:4: engine.slots is already set on line 2" },
		{ "[node]\nname = \"a #b\"\n", "closing quote" },
		{ "[node]\nname = a\x1b[0m\n",
		  "a.ini:2: node.name = a?[0m: expected 1 to 63 bytes" },
		{ "[node]\nname =\xc2\xa0n0\n", "no-break space" },
		{ "# old\r[engine]\rslots = 1\r", "a.ini:1: a line ends in CR alone" },
		{ "[node]\nlisten = 0.0.0.0\n",
		  "a.ini:2: node.listen: 0.0.0.0:7477 is not a loopback" },
		{ "[link]\ntransport = rdma\n", "expected auto, tcp, verbs or ofi" },
		{ "[node]\ntopology = t.ini\n", "cannot open the topology file" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_refused(load_file(cases[i][0]), cases[i][1]);
}

static void refuses_what_is_not_a_config_file(UNUSED void **state)
{
	char text[8192];

	snprintf(text, sizeof(text), "[engine]\nslots = %4087d\nthreads = 2\n", 7);
	assert_int_equal(load_file(text), 0);
	assert_int_equal(config.slots * 10 + config.threads, 72);
	snprintf(text, sizeof(text), "[engine]\nslots = %4088d\n", 7);
	assert_refused(load_file(text), "a.ini:2: the line is longer than 4095 bytes");
	write_bytes("a.ini", "\xff\xfe[\0n\0", 6);
	assert_refused(LOAD("--config", "a.ini"), "UTF-16");
	assert_refused(LOAD("--config", "absent.ini"), "absent.ini: No such file");
	assert_refused(LOAD("--config", "."), "Is a directory");
}

static void converts_units_exactly(UNUSED void **state)
{
	static const struct {
		const char *assignment;
		const uint64_t *field;
		uint64_t expected;
	} cases[] = {
		{ "budget.memory=64MiB", &config.max_memory_bytes, 64 * MIB },
		{ "budget.memory=1.5g", &config.max_memory_bytes, 1536 * MIB },
		{ "budget.memory=4GB", &config.max_memory_bytes, 4000000000 },
		{ "budget.memory=65537", &config.max_memory_bytes, 65537 },
		{ "link.rate=100mbit", &config.link_bits_per_s, 100000000 },
		{ "link.rate=auto", &config.link_bits_per_s, 0 },
		{ "link.timeout=0.29s", &config.peer_timeout_ns, 290 * NS_PER_MS },
		{ "node.idle_exit=1h", &config.idle_exit_ns, 3600 * NS_PER_S },
		{ "node.idle_exit=never", &config.idle_exit_ns, 0 },
		{ "node.idle_exit=0s", &config.idle_exit_ns, 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(LOAD("--set", cases[i].assignment), 0);
		assert_int_equal(*cases[i].field, cases[i].expected);
	}
}

static void refuses_doubtful_values(UNUSED void **state)
{
	static const char *const cases[] = {
		"link.rate=100",
		"link.rate=2gbps",
		"link.rate=2,5gbit",
		"link.timeout=30",
		"link.timeout=0s",
		"link.relay=maybe",
		"link.transport=udp",
		"engine.slots=0",
		"engine.slots=-1",
		"engine.slots=4294967297",
		"engine.threads=17",
		"engine.io_uring=",
		"budget.qps=1.000",
		"budget.qps=1e3",
		"budget.qps=18446744073709551617",
		"budget.memory=16777217T",
		"node.idle_exit=0.0000000001s",
		"node.name=",
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_refused(LOAD("--set", cases[i]), cases[i]);
		assert_contains(fault.text, ": expected ");
	}
}

static void the_command_line_overrides_the_file(UNUSED void **state)
{
	write_text("a.ini", "[node]\nlisten = 127.0.0.1, 127.0.0.2\nkey_file = absent\n"
			    "[engine]\nslots = 2\nthreads = 2\n");
	write_text("key", KEY);
	assert_int_equal(LOAD("--set", "engine.slots=4", "--listen", "127.0.0.3:0",
			      "--config=a.ini", "--set=engine.slots=5", "--key-file", "key",
			      "--dir", "d"),
			 0);
	assert_int_equal(config.slots, 5);
	assert_int_equal(config.threads, 2);
	assert_int_equal(config.listen_count, 1);
	assert_int_equal(config.listen[0].bytes[3], 3);
	assert_string_equal(config.dir, "d");
}

static void refuses_bad_flags(UNUSED void **state)
{
	assert_refused(LOAD("--dir", "d", "--bogus"), "unknown option \"--bogus\"");
	assert_refused(LOAD("-dir", "d"), "unknown option \"-dir\"");
	assert_refused(LOAD("--dir"), "--dir needs a value");
	assert_refused(LOAD("--dir", ""), "--dir needs a path");
	assert_refused(LOAD("--config", "a", "--config", "b"), "--config is given twice");
	assert_refused(LOAD("a.ini"), "unexpected argument \"a.ini\"");
	assert_refused(LOAD("--set", "slots=1.5"), "expected SECTION.KEY=VALUE");
	assert_refused(LOAD("--set", "engine.slots"), "expected SECTION.KEY=VALUE");
	assert_refused(LOAD("--set", "motor.slots=1"), "unknown section [motor]");
	assert_int_equal(LOAD("--version"), CONFIG_HELP_SHOWN);
	assert_int_equal(LOAD("--help"), CONFIG_HELP_SHOWN);
}

static void checks_rails(UNUSED void **state)
{
	const char *four = "--listen=127.0.0.1:0,127.0.0.1:0,127.0.0.1:0,127.0.0.1:0";

	assert_int_equal(LOAD("--listen", "none"), 0);
	assert_int_equal(config.listen_mode, LISTEN_NONE);
	assert_int_equal(LOAD(four, four), 0);
	assert_int_equal(config.listen_count, 8);
	assert_refused(LOAD(four, four, "--listen=127.0.0.1"), "at most 8 rails");
	assert_refused(LOAD(four, "--listen=none"), "cannot be combined");
	assert_refused(LOAD("--listen=none", four), "cannot be combined");
	assert_refused(LOAD("--listen=127.0.0.1", "--listen=127.0.0.1:7477"), "given twice");
	assert_refused(LOAD("--listen", "0.0.0.0:0"), "needs a cluster key");
	assert_refused(LOAD("--listen", "fe80::1"), "link-local");
}

#define TWO_RAILS "[node]\nlisten = 127.0.0.1:0, 127.0.0.2:0\n"

static void reads_nics_threads_and_costs(UNUSED void **state)
{
	const struct nic_cost *efa = &config.costs[LEASE_MODEL_EFA];

	assert_int_equal(
		load_file("\xef\xbb\xbf" TWO_RAILS "[link]\r\ntransport = OFI\r\n"
			  "provider = verbs;ofi_rxm ; layered\r\n"
			  "nics = \"Auto ,\tmlx5_1:2\"\r\n"
			  "[budget]\r\ncounters = 0\r\npinned = 1.5 GiB\r\n"
			  "[engine]\r\nthreads = 2\r\nrail_threads = 1,1\r\n"
			  "pin = 0-2,8 \t 1 # near\r\n"
			  "[cost]\r\nmodel = EFA\r\nefa = Signal_QPs = 3 , link_qp_counters=1"),
		0);
	assert_string_equal(config.transport, "ofi");
	assert_string_equal(config.provider, "verbs;ofi_rxm");
	assert_string_equal(config.nics[0].device, "");
	assert_string_equal(config.nics[1].device, "mlx5_1");
	assert_int_equal(config.nics[1].port, 2);
	assert_int_equal(config.max_counters, 0);
	assert_int_equal(config.max_pinned_bytes, 1536 * MIB);
	assert_int_equal(config.rail_threads[0], 1);
	assert_true(CPU_COUNT(&config.pin_cpus[0]) == 4 && CPU_ISSET(8, &config.pin_cpus[0]));
	assert_true(CPU_COUNT(&config.pin_cpus[1]) == 1 && !config.pin_near_nics);
	assert_int_equal(config.lease_model, LEASE_MODEL_EFA);
	assert_true(efa->lease.context_qps == 2 && efa->lease.signal_qps == 3);
	assert_int_equal(efa->link_qp_counters, 1);

	assert_int_equal(LOAD("--config=a.ini", "--set=link.nics=auto", "--set=engine.pin=yes",
			      "--set=link.transport=tcp"),
			 0);
	assert_true(config.pin_near_nics && !config.pin_count && !*config.nics[1].device);
}

static void refuses_bad_nics_threads_and_costs(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "link.nics=", "expected NAME" },
		{ "link.nics=a,", "expected NAME" },
		{ "link.nics=a b", "commas between" },
		{ "link.nics=a:0", "from 1" },
		{ "link.nics=a:1:2", "expected NAME" },
		{ "link.nics=a/b", "expected NAME" },
		{ "link.nics=a,b", "link.nics lists 2, and this node has 1 rail;" },
		{ "link.nics=a,a,a,a,a,a,a,a,a", "at most 8 rails" },
		{ "link.provider=tcp,shm", "one libfabric provider" },
		{ "link.provider=tcp", "set link.transport=ofi" },
		{ "node.sysfs=sys", "absolute path" },
		{ "budget.pinned=1", "auto, or a size" },
		{ "engine.rail_threads=1", "raise engine.threads from 1" },
		{ "engine.rail_threads=0,0", "lists 2" },
		{ "engine.rail_threads=16", "from 0 to 15" },
		{ "engine.pin=", "expected yes, no" },
		{ "engine.pin=3-1", "expected yes, no" },
		{ "engine.pin=1-", "expected yes, no" },
		{ "engine.pin=1024", "expected yes, no" },
		{ "engine.pin=0, 1", "spaces only between lists" },
		{ "engine.pin=0 1", "for 2 threads, and engine.threads is 1" },
		{ "cost.model=ib", "auto, efa or verbs" },
		{ "cost.efa=signals=1", "the names are context_qps" },
		{ "cost.efa=signal_qps", "expected NAME=0 to 256" },
		{ "cost.verbs=peer_qps=257", "expected NAME=0 to 256" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_refused(LOAD("--set", cases[i][0]), cases[i][1]);
}

static void hashes_the_whole_key_file(UNUSED void **state)
{
	static uint8_t bytes[MIB + 1];
	uint8_t expected[CLUSTER_KEY_BYTES];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)(i % 251);
	assert_int_equal(mkdir("etc", 0700), 0);
	write_bytes("etc/key", bytes, MIB);
	write_text("etc/a.ini", "[node]\nkey_file = key\n");
	crypto_generichash(expected, sizeof(expected), bytes, MIB, NULL, 0);
	assert_int_equal(LOAD("--config", "etc/a.ini"), 0);
	assert_memory_equal(config.key, expected, sizeof(expected));

	assert_refused(LOAD("--key-file", "key"), "--key-file key: cannot open");
	write_bytes("key", bytes, 31);
	assert_refused(LOAD("--key-file", "key"), "has 31 bytes and needs at least 32");
	write_bytes("key", bytes, MIB + 1);
	assert_refused(LOAD("--key-file", "key"), "at most 1 MiB");
}

#define HALF_A_KEY "00112233445566778899aabbccddeeff"

static void reads_a_text_key_however_it_was_saved(UNUSED void **state)
{
	static const char *const forms[] = {
		HALF_A_KEY HALF_A_KEY,
		HALF_A_KEY HALF_A_KEY "\n",
		"\xef\xbb\xbf" HALF_A_KEY HALF_A_KEY "\r\n",
		"\n \t" HALF_A_KEY "\r\n" HALF_A_KEY " \n\n",
	};
	uint8_t expected[CLUSTER_KEY_BYTES], wide[2 + 2 * CLUSTER_KEY_BYTES] = { 0xff, 0xfe };

	crypto_generichash(expected, sizeof(expected), (const uint8_t *)*forms, strlen(*forms),
			   NULL, 0);
	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		write_text("key", forms[i]);
		assert_int_equal(LOAD("--key-file", "key"), 0);
		assert_memory_equal(config.key, expected, sizeof(expected));
	}
	for (size_t i = 0; i < CLUSTER_KEY_BYTES; i++)
		wide[2 + 2 * i] = HALF_A_KEY[i];
	write_bytes("key", wide, sizeof(wide));
	assert_refused(LOAD("--key-file", "key"), "is UTF-16; save it as UTF-8");
	/* A binary key may begin as UTF-16 does, and end as a line does. */
	wide[3] = 1;
	wide[sizeof(wide) - 1] = '\n';
	write_bytes("key", wide, sizeof(wide));
	crypto_generichash(expected, sizeof(expected), wide, sizeof(wide), NULL, 0);
	assert_int_equal(LOAD("--key-file", "key"), 0);
	assert_memory_equal(config.key, expected, sizeof(expected));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, scratch_setup, scratch_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(has_defaults),
		TEST(reads_every_setting),
		TEST(reads_files_as_people_save_them),
		TEST(names_the_line_of_a_mistake),
		TEST(refuses_what_is_not_a_config_file),
		TEST(converts_units_exactly),
		TEST(refuses_doubtful_values),
		TEST(the_command_line_overrides_the_file),
		TEST(refuses_bad_flags),
		TEST(checks_rails),
		TEST(reads_nics_threads_and_costs),
		TEST(refuses_bad_nics_threads_and_costs),
		TEST(hashes_the_whole_key_file),
		TEST(reads_a_text_key_however_it_was_saved),
	};

	return sodium_init() < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
