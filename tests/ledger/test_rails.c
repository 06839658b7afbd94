/* Discovery, choice and opening, on made-up sysfs trees and with stand-ins for both fabrics. */
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/capability.h>

#include "daemon/rails/rails.h"
#include "tests/config/support.h"

#define GBIT UINT64_C(1000000000)
#define OWN_BYTES (40 * KIB)
#define CONN_BYTES (8 * KIB)
#define ACTIVE "4: ACTIVE"
#define DOWN "1: DOWN"

static struct config config;
static struct inventory inventory;
static struct rail_choice choices[MAX_RAILS];
static struct event_loop loop;
static struct rails rails;
static struct node_card card;
static struct fault fault;

/* ---- Stand-ins, which the linker takes in place of the real fabrics ---- */

static struct {
	int opens, alive, error;
	uint32_t qp_cost;
	char provider[FABRIC_PROVIDER_BYTES];
	struct fabric_lane lane;
} seen;

static int open_as(const struct fabric_ops *ops, const struct fabric_spec *spec,
		   struct fabric **fabric, struct fault *why)
{
	seen.opens++;
	seen.lane = spec->lane;
	text_copy(seen.provider, sizeof(seen.provider), spec->provider ? spec->provider : "best");
	if (seen.error)
		return fault_set(why, seen.error, "the library is missing");
	*fabric = malloc(sizeof(**fabric));
	**fabric = (struct fabric){ .ops = ops,
				    .provider = "made-up",
				    .qp_cost = seen.qp_cost,
				    .own_pinned_bytes = OWN_BYTES,
				    .conn_pinned_bytes = CONN_BYTES };
	text_copy((*fabric)->device, NAME_BYTES, spec->device ? spec->device : "");
	seen.alive++;
	return 0;
}

static int open_verbs(const struct fabric_spec *spec, struct fabric **fabric, struct fault *why)
{
	return open_as(&verbs_fabric, spec, fabric, why);
}

static int open_ofi(const struct fabric_spec *spec, struct fabric **fabric, struct fault *why)
{
	return open_as(&ofi_fabric, spec, fabric, why);
}

static void close_either(struct fabric *fabric)
{
	seen.alive--;
	free(fabric);
}

const struct fabric_ops verbs_fabric = { "verbs", .open = open_verbs, .close = close_either };
const struct fabric_ops ofi_fabric = { "ofi", .open = open_ofi, .close = close_either };

/* ---- Trees ---- */

static PRINTF_LIKE(2, 3) void put(const char *value, const char *format, ...)
{
	char path[256], line[128];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		mkdir(path, 0700);
	}
	snprintf(line, sizeof(line), "%s\n", value);
	write_text(path, line);
}

static void add_port(const char *device, int port, const char *layer, const char *state,
		     const char *rate)
{
	put("1: CA", "class/infiniband/%s/node_type", device);
	put(layer, "class/infiniband/%s/ports/%d/link_layer", device, port);
	put(state, "class/infiniband/%s/ports/%d/state", device, port);
	if (rate)
		put(rate, "class/infiniband/%s/ports/%d/rate", device, port);
}

static void add_efa(const char *device)
{
	add_port(device, 1, "Unknown", ACTIVE, "100 Gb/sec (4X EDR)");
	put("7: unspecified", "class/infiniband/%s/node_type", device);
	put("0x1d0f", "class/infiniband/%s/device/vendor", device);
}

/* The interface's GID comes after a hole, which like the kernel's fails to read. */
static void add_roce(const char *device, const char *state, const char *interface)
{
	add_port(device, 1, "Ethernet", state, "25 Gb/sec (1X EDR)");
	put("", "class/infiniband/%s/ports/1/gid_attrs/ndevs/0/hole", device);
	put(interface, "class/infiniband/%s/ports/1/gid_attrs/ndevs/7", device);
}

/* `places` has ADDRESS or ADDRESS@INTERFACE for each rail. */
static void configure(const char *const *places, const char *const *settings)
{
	const char *argv[40] = { "raild" };
	char sysfs[PATH_MAX];
	int argc = 1;

	snprintf(sysfs, sizeof(sysfs), "--set=node.sysfs=%s", scratch_path("."));
	argv[argc++] = sysfs;
	/* Unless a case says otherwise, this machine's RLIMIT_MEMLOCK has no say. */
	argv[argc++] = "--set=budget.pinned=1G";
	memset(choices, 0, sizeof(choices));
	for (card = (struct node_card){ 0 }; *places; places++, card.rail_count++) {
		struct rail_choice *choice = &choices[card.rail_count];
		char copy[64], *rest = copy;

		text_copy(copy, sizeof(copy), *places);
		assert_int_equal(address_resolve(strsep(&rest, "@"), &choice->address, 1, &fault),
				 1);
		text_copy(choice->interface, NAME_BYTES, rest ? rest : "");
		card.rails[card.rail_count] = choice->address;
		argv[argc++] = "--listen=127.0.0.1:0";
	}
	for (; *settings; settings++) {
		argv[argc++] = "--set";
		argv[argc++] = *settings;
	}
	if (config_load(&config, argc, (char **)argv, &fault) != 0)
		fail_msg("%s", fault.text);
}

static int choose(const char *const *places, const char *const *settings)
{
	configure(places, settings);
	discover_rdma(&inventory, config.sysfs);
	return rails_choose(choices, card.rail_count, &config, &inventory, &fault);
}

static int open_rails(const char *const *places, const char *const *settings)
{
	rails_close(&rails);
	assert_int_equal(seen.alive, 0);
	configure(places, settings);
	return rails_open(&rails, &loop, &config, &card, &fault);
}

#define AUTO LIST("link.transport=auto")

#define assert_refused(result, part)               \
	do {                                       \
		assert_true((result) < 0);         \
		assert_contains(fault.text, part); \
	} while (0)

#define assert_chosen(rail, kind, name)                                \
	do {                                                           \
		assert_int_equal(choices[rail].transport, kind);       \
		assert_non_null(choices[rail].port);                   \
		assert_string_equal(choices[rail].port->device, name); \
	} while (0)

/* ---- Discovery ---- */

static void reads_rates_and_never_invents_one(UNUSED void **state)
{
	static const struct {
		const char *state, *rate;
		uint64_t expected;
	} cases[] = {
		{ ACTIVE, "400 Gb/sec (4X NDR)", 400 * GBIT },
		{ ACTIVE, "2.5 Gb/sec (1X SDR)", 2500000000 },
		{ ACTIVE, "0 Gb/sec (invalid)", 0 },
		{ ACTIVE, "", 0 },
		{ ACTIVE, NULL, 0 },
		{ ACTIVE, "99999999999999999999999 Gb/sec", 0 },
		{ DOWN, "10 Gb/sec (4X SDR)", 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		add_port("ib", (int)i + 5, "InfiniBand", cases[i].state, cases[i].rate);
	discover_rdma(&inventory, ".");
	assert_int_equal(inventory.count, ARRAY_SIZE(cases));
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(inventory.ports[i].number, i + 5);
		assert_int_equal(inventory.ports[i].bits_per_s, cases[i].expected);
		assert_int_equal(inventory.ports[i].numa_node, NUMA_UNKNOWN);
	}
}

static void reads_kinds_and_places(UNUSED void **state)
{
	const struct nic_port *ports = inventory.ports;

	add_efa("rdmap10");
	put("1", "class/infiniband/rdmap10/device/numa_node");
	put("4-6,9", "class/infiniband/rdmap10/device/local_cpulist");
	add_roce("rdmap2", DOWN, "ens2");
	put("0", "class/infiniband/rdmap2/device/numa_node");
	put("0-1", "devices/system/node/node0/cpulist");
	add_port("siw0", 1, "Ethernet", ACTIVE, NULL);
	put("4: RNIC", "class/infiniband/siw0/node_type");
	put("-1", "class/infiniband/siw0/device/numa_node");
	discover_rdma(&inventory, ".");

	assert_int_equal(ports[0].kind, NIC_ROCE);
	assert_string_equal(ports[0].state, "down");
	assert_true(ports[0].numa_node == 0 && CPU_COUNT(&ports[0].near_cpus) == 2);
	assert_int_equal(ports[1].kind, NIC_EFA);
	assert_int_equal(ports[1].bits_per_s, 100 * GBIT);
	assert_true(ports[1].numa_node == 1 && CPU_COUNT(&ports[1].near_cpus) == 4);
	assert_true(CPU_ISSET(9, &ports[1].near_cpus));
	assert_int_equal(ports[2].kind, NIC_OTHER);
	assert_true(ports[2].numa_node == NUMA_UNKNOWN && !CPU_COUNT(&ports[2].near_cpus));
}

static void reads_an_interface_of_this_namespace_only(UNUSED void **state)
{
	struct nic_port port;

	put("1", "class/net/lo/ifindex");
	put("up", "class/net/lo/operstate");
	put("25000", "class/net/lo/speed");
	discover_interface(&port, ".", "lo");
	assert_true(nic_port_is_active(&port));
	assert_int_equal(port.bits_per_s, 25 * GBIT);
	put("7", "class/net/lo/ifindex");
	nic_port_refresh(&port, ".");
	assert_string_equal(port.state, "unknown");
	assert_int_equal(port.bits_per_s, 0);
	put("1", "class/net/lo/ifindex");
	put("-1", "class/net/lo/speed");
	nic_port_refresh(&port, ".");
	assert_int_equal(port.bits_per_s, 0);
}

/* ---- Choice ---- */

static void a_rail_gets_the_port_that_carries_its_interface(UNUSED void **state)
{
	add_roce("a", ACTIVE, "ens1");
	add_roce("b", ACTIVE, "ens2.100");
	add_port("c", 1, "InfiniBand", ACTIVE, NULL);
	add_port("c", 2, "InfiniBand", ACTIVE, NULL);
	put("1", "class/infiniband/c/device/net/ib1/dev_port");
	assert_int_equal(choose(LIST("fd00::1@ens2.100", "10.0.0.1@ens1", "10.1.0.1@ib1"), AUTO),
			 0);
	assert_chosen(0, TRANSPORT_VERBS, "b");
	assert_chosen(1, TRANSPORT_VERBS, "a");
	assert_chosen(2, TRANSPORT_VERBS, "c");
	assert_int_equal(choices[2].port->number, 2);
	assert_true(choices[0].port_has_address && choices[2].port_has_address);
}

static void a_bridge_or_a_down_nic_is_named(UNUSED void **state)
{
	add_roce("a", ACTIVE, "ens1");
	add_roce("b", DOWN, "ens2");
	assert_int_equal(choose(LIST("10.0.0.1@br0", "10.1.0.1@ens2"), AUTO), 0);
	assert_true(choices[0].transport == TRANSPORT_TCP && choices[0].is_setback);
	assert_contains(choices[0].reason, "carries interface br0");
	assert_true(choices[1].transport == TRANSPORT_TCP && choices[1].is_setback);
	assert_contains(choices[1].reason, "port 1 of b is not active (its state is down)");
	assert_refused(choose(LIST("10.0.0.1@br0"), LIST("link.transport=verbs")), "interface br0");
	assert_refused(choose(LIST("10.1.0.1@ens2"), LIST("link.transport=ofi")), "is not active");
	assert_contains(fault.text, "a:1 (roce, active), b:1 (roce, down)");
}

static void wildcards_take_the_best_and_spread(UNUSED void **state)
{
	add_port("a", 1, "InfiniBand", "2: INIT", "800 Gb/sec");
	add_port("b", 1, "InfiniBand", ACTIVE, "100 Gb/sec");
	add_port("c", 1, "InfiniBand", ACTIVE, "200 Gb/sec");
	assert_int_equal(choose(LIST("::", "0.0.0.0"), AUTO), 0);
	assert_chosen(0, TRANSPORT_VERBS, "c");
	assert_chosen(1, TRANSPORT_VERBS, "b");
	assert_int_equal(choose(LIST("::", "0.0.0.0"), LIST("link.nics=auto, c:1")), 0);
	assert_chosen(0, TRANSPORT_VERBS, "b");
	put("", "class/infiniband/b/ports/1/rate");
	assert_int_equal(choose(LIST("::"), AUTO), 0);
	assert_chosen(0, TRANSPORT_VERBS, "b");
}

static void efa_needs_ofi_and_no_interface(UNUSED void **state)
{
	add_efa("e");
	assert_int_equal(choose(LIST("10.0.0.1@ens5"), AUTO), 0);
	assert_chosen(0, TRANSPORT_OFI, "e");
	assert_refused(choose(LIST("::"), LIST("link.transport=verbs", "link.nics=e")),
		       "e is an EFA device, which needs ofi");
	assert_int_equal(open_rails(LIST("::"), AUTO), 0);
	assert_string_equal(seen.provider, "efa");
	assert_int_equal(rails.all[0].nic->model, LEASE_MODEL_EFA);
}

static void a_fabric_is_told_its_lane(UNUSED void **state)
{
	add_roce("mlx5_0", ACTIVE, "ens1");
	assert_int_equal(
		open_rails(LIST("::"), LIST("link.traffic_class=106", "link.service_level=3",
					    "link.pkey_index=300")),
		0);
	assert_int_equal(seen.lane.traffic_class, 106);
	assert_int_equal(seen.lane.service_level, 3);
	assert_int_equal(seen.lane.pkey_index, 300);
}

static void a_missing_nic_is_an_error_under_any_transport(UNUSED void **state)
{
	assert_refused(choose(LIST("::"), LIST("link.nics=a")), "lists no device");
	add_roce("mlx5_0", ACTIVE, "ens1");
	assert_refused(choose(LIST("127.0.0.1"), LIST("link.nics=mxl5_0", "link.transport=tcp")),
		       "names mxl5_0 for rail 0, and there is no such RDMA device; the devices "
		       "here are mlx5_0:1");
	assert_refused(choose(LIST("::"), LIST("link.nics=mlx5_0:2")), "no such RDMA port");
}

/* ---- Opening ---- */

static void auto_opens_nothing_without_a_device_or_on_loopback(UNUSED void **state)
{
	assert_int_equal(open_rails(LIST("::"), AUTO), 0);
	assert_string_equal(rails.all[0].reason, "this node has no RDMA device");
	add_roce("a", ACTIVE, "lo");
	assert_int_equal(open_rails(LIST("127.0.0.1", "::1"), AUTO), 0);
	assert_string_equal(rails.all[1].reason, "the rail is on loopback");
	assert_int_equal(open_rails(LIST("::"), LIST("link.transport=tcp")), 0);
	assert_int_equal(seen.opens, 0);
}

static void only_auto_falls_back_and_it_says_why(UNUSED void **state)
{
	add_roce("a", ACTIVE, "ens1");
	seen.error = -ENOSYS;
	assert_int_equal(open_rails(LIST("::"), AUTO), 0);
	assert_true(!rails.all[0].fabric && card.offers[0].transport == TRANSPORT_TCP);
	assert_contains(rails.all[0].reason, "verbs does not open on a: the library is missing");
	assert_refused(open_rails(LIST("::"), LIST("link.transport=verbs")), "library is missing");
	assert_refused(open_rails(LIST("::"), LIST("link.transport=ofi")), "library is missing");
}

static void rails_on_one_device_share_its_ledger(UNUSED void **state)
{
	add_port("a", 1, "InfiniBand", ACTIVE, NULL);
	add_port("a", 2, "InfiniBand", ACTIVE, NULL);
	add_port("spare", 1, "InfiniBand", ACTIVE, NULL);
	assert_int_equal(open_rails(LIST("::", "::"), LIST("link.nics=a:1,a:2", "engine.threads=2",
							   "link.transport=verbs")),
			 0);
	assert_int_equal(rails.nic_count, 2);
	assert_ptr_equal(rails.all[0].nic, rails.all[1].nic);
	assert_int_equal(rails.all[0].nic->pinned.used, 2 * OWN_BYTES);
	assert_true(card.offers[1].insists && card.offers[1].transport == TRANSPORT_VERBS);
	assert_string_equal(card.offers[1].provider, "made-up");
	assert_int_equal(card.offers[1].thread, 1);
}

static void a_budget_must_hold_one_connection(UNUSED void **state)
{
	add_roce("a", ACTIVE, "ens1");
	assert_int_equal(open_rails(LIST("::"), LIST("budget.pinned=48K", "budget.qps=1",
						     "link.transport=verbs")),
			 0);
	assert_refused(open_rails(LIST("::"), LIST("budget.pinned=47K")),
		       "need 49152, limit 48128, in use 0; raise budget.pinned");
	assert_refused(
		open_rails(LIST("::"), LIST("budget.counters=1", "cost.verbs=link_qp_counters=2")),
		"raise budget.counters");
	seen.qp_cost = 2;
	assert_refused(open_rails(LIST("::"), LIST("budget.qps=1")), "need 2, limit 1");
}

static void auto_keeps_tcp_where_jobs_could_pin_little(UNUSED void **state)
{
	add_roce("a", ACTIVE, "ens1");
	assert_int_equal(open_rails(LIST("::"), LIST("budget.pinned=8M")), 0);
	assert_true(!rails.all[0].fabric && card.offers[0].transport == TRANSPORT_TCP);
	assert_int_equal(rails.all[0].nic->pinned.used, 0);
	assert_contains(rails.all[0].reason, "may pin 8192 KiB, and verbs needs 32808 KiB");
	assert_int_equal(open_rails(LIST("::"), LIST("budget.pinned=32808K")), 0);
	assert_non_null(rails.all[0].fabric);
}

static void threads_are_pinned_within_the_affinity(UNUSED void **state)
{
	char near[32], list[64];
	int cpu = sched_getcpu();
	cpu_set_t cpus;

	snprintf(near, sizeof(near), "%d,1023", cpu);
	add_roce("a", ACTIVE, "ens1");
	put(near, "class/infiniband/a/device/local_cpulist");
	assert_int_equal(open_rails(LIST("::"), AUTO), 0);
	assert_false(rails_cpus_of_thread(&rails, 0, &cpus));
	assert_int_equal(open_rails(LIST("::"), LIST("engine.pin=yes", "engine.threads=2",
						     "engine.rail_threads=1")),
			 0);
	assert_false(rails_cpus_of_thread(&rails, 0, &cpus));
	assert_true(rails_cpus_of_thread(&rails, 1, &cpus));
	assert_true(CPU_COUNT(&cpus) == 1 && CPU_ISSET(cpu, &cpus));
	snprintf(list, sizeof(list), "engine.pin=%d 1023", cpu);
	assert_refused(open_rails(LIST("::"), LIST(list, "engine.threads=2")),
		       "none of the CPUs that engine.pin lists for thread 1");
}

/* Last, because the limit cannot be raised again. */
static void little_memlock_is_named(UNUSED void **state)
{
	const char *const *verbs = LIST("budget.pinned=auto", "link.transport=verbs");
	const char *const *automatic = LIST("budget.pinned=auto");
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = { 0 };

	assert_int_equal(syscall(SYS_capget, &header, held), 0);
	held[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
	assert_int_equal(syscall(SYS_capset, &header, held), 0);
	assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 4 * KIB, 64 * KIB }), 0);
	add_roce("a", ACTIVE, "ens1");
	add_roce("b", ACTIVE, "ens2");
	assert_int_equal(open_rails(LIST("::"), verbs), 0);
	assert_int_equal(rails.all[0].nic->pinned.limit, 64 * KIB);
	assert_int_equal(open_rails(LIST("::"), automatic), 0);
	assert_contains(rails.all[0].reason, "large operations; raise the daemon's RLIMIT_MEMLOCK");
	assert_refused(open_rails(LIST("::", "::"), verbs),
		       "limit 32768, in use 0; raise the daemon's RLIMIT_MEMLOCK");
	assert_int_equal(open_rails(LIST("::", "::"), automatic), 0);
	assert_null(rails.all[1].fabric);
	assert_contains(rails.all[1].reason, "RLIMIT_MEMLOCK");
}

static int set_up(void **state)
{
	seen.opens = seen.error = 0;
	seen.qp_cost = 1;
	return scratch_setup(state);
}

static int tear_down(void **state)
{
	rails_close(&rails);
	return scratch_teardown(state) || seen.alive;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(reads_rates_and_never_invents_one),
		TEST(reads_kinds_and_places),
		TEST(reads_an_interface_of_this_namespace_only),
		TEST(a_rail_gets_the_port_that_carries_its_interface),
		TEST(a_bridge_or_a_down_nic_is_named),
		TEST(wildcards_take_the_best_and_spread),
		TEST(efa_needs_ofi_and_no_interface),
		TEST(a_fabric_is_told_its_lane),
		TEST(a_missing_nic_is_an_error_under_any_transport),
		TEST(auto_opens_nothing_without_a_device_or_on_loopback),
		TEST(only_auto_falls_back_and_it_says_why),
		TEST(rails_on_one_device_share_its_ledger),
		TEST(a_budget_must_hold_one_connection),
		TEST(auto_keeps_tcp_where_jobs_could_pin_little),
		TEST(threads_are_pinned_within_the_affinity),
		TEST(little_memlock_is_named),
	};

	if (sodium_init() < 0 || event_loop_init(&loop) < 0)
		return 1;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
