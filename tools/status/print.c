#include "tools/status/print.h"

#include <stdio.h>
#include <string.h>

#include "tools/status/words.h"

#define MOST_CGROUPS 5

static void print_node(json_t *node)
{
	struct fault addresses = { 0 };
	json_t *address;
	size_t i;

	line(0, "Node %s: raild %s, pid %lld", text_of(node, "name"), text_of(node, "release"),
	     number_of(node, "pid"));
	if (json_is_true(json_object_get(node, "draining")))
		line(2, "draining: new jobs are refused ('railctl drain --cancel' ends it)");
	json_array_foreach(json_object_get(node, "listen"), i, address)
		if (json_is_string(address))
			fault_append(&addresses, "%s%s", i ? ", " : "", json_string_value(address));
	line(2, "listens:  %s", *addresses.text ? addresses.text : "nowhere (this node only)");
	line(2, "engine:   threads %lld, slots %lld, %s, %s", number_of(node, "threads"),
	     number_of(node, "slots"), text_of(node, "io"), text_of(node, "vector_unit"));
}

static void print_ledger(json_t *budgets, json_t *counters)
{
	const char *name, *label = "budgets:";
	struct fault counted = { 0 };
	json_t *entry;

	json_object_foreach(budgets, name, entry) {
		if (!is_known(entry, "limit"))
			continue;
		if (strstr(name, "memory"))
			line(2, "%-9s %s %s of %s", label, name, size_of(entry, "used").text,
			     size_of(entry, "limit").text);
		else
			line(2, "%-9s %s %lld of %lld", label, name, number_of(entry, "used"),
			     number_of(entry, "limit"));
		label = "";
	}
	json_object_foreach(counters, name, entry)
		fault_append(&counted, "%s%s %lld", *counted.text ? ", " : "", name,
			     number_of(counters, name));
	line(2, "counters: %s", counted.text);
}

static void print_peer(json_t *peer)
{
	line(2, "%s at %s: %s", text_of(peer, "node"), text_of(peer, "address"),
	     is_set(peer, "connected") ? "connected" : "NOT CONNECTED");
}

static void print_link(json_t *link)
{
	line(2, "to %s: %s, %s, rail %lld, thread %lld, epoch %lld, window %s",
	     text_of(link, "node"), is_set(link, "up") ? "up" : "DOWN", text_of(link, "transport"),
	     number_of(link, "rail"), number_of(link, "thread"), number_of(link, "epoch"),
	     size_of(link, "window_bytes").text);
	line(4, "sent %s, received %s, unacknowledged %s, resent %s",
	     size_of(link, "bytes_sent").text, size_of(link, "bytes_received").text,
	     size_of(link, "bytes_unacknowledged").text, size_of(link, "bytes_resent").text);
	if (json_is_string(json_object_get(link, "reason")))
		line(4, "because %s", text_of(link, "reason"));
	if (json_is_string(json_object_get(link, "trouble")))
		line(4, "latest trouble: %s", text_of(link, "trouble"));
}

static struct words port_of(json_t *port)
{
	double rate = json_number_value(json_object_get(port, "bits_per_s"));
	struct fault said = { 0 };
	struct words words;

	fault_append(&said, "%s, ", text_of(port, "state"));
	if (rate > 0)
		fault_append(&said, "%g Gbit/s", rate / 1e9);
	else
		fault_append(&said, "rate unknown");
	if (json_is_integer(json_object_get(port, "numa_node")))
		fault_append(&said, ", NUMA node %lld", number_of(port, "numa_node"));
	memcpy(words.text, said.text, sizeof(words.text));
	return words;
}

/* Runs of CPUs are shortened, as in 0-3,8. */
static void print_cpus(json_t *cpus)
{
	struct fault list = { 0 };

	for (size_t first = 0, last; first < json_array_size(cpus); first = last + 1) {
		long long cpu = json_integer_value(json_array_get(cpus, first));

		fault_append(&list, "%s%lld", first ? "," : "", cpu);
		for (last = first; json_integer_value(json_array_get(cpus, last + 1)) == cpu + 1;
		     last++)
			cpu++;
		if (last > first)
			fault_append(&list, "-%lld", cpu);
	}
	if (*list.text)
		line(4, "thread pinned to CPUs %s", list.text);
}

static void print_rail(json_t *rail)
{
	line(2, "rail %lld at %s: %s on %s, %s, thread %lld", number_of(rail, "rail"),
	     text_of(rail, "address"), text_of(rail, "transport"), text_of(rail, "nic"),
	     port_of(rail).text, number_of(rail, "thread"));
	line(4, "because %s", text_of(rail, "reason"));
	if (json_is_string(json_object_get(rail, "provider")))
		line(4, "provider %s: %s", text_of(rail, "provider"), text_of(rail, "detail"));
	print_cpus(json_object_get(rail, "cpus"));
}

static void print_share(int indent, const char *who, json_t *share)
{
	line(indent, "%s: qps %lld, counters %lld, pinned %s", who, number_of(share, "qps"),
	     number_of(share, "counters"), size_of(share, "pinned_bytes").text);
}

static void print_tenant(json_t *tenant, json_t *holders)
{
	json_t *uid = json_object_get(tenant, "uid"), *holder;
	char who[32] = "the daemon";
	size_t i;

	if (json_is_integer(uid))
		snprintf(who, sizeof(who), "uid %lld", number_of(tenant, "uid"));
	print_share(4, who, tenant);
	json_array_foreach(holders, i, holder)
		if (json_equal(json_object_get(holder, "uid"), uid))
			print_share(6, text_of(holder, "name"), holder);
}

static void print_nic(json_t *nic)
{
	json_t *qps = json_object_get(nic, "qps"), *counters = json_object_get(nic, "counters");
	json_t *pinned = json_object_get(nic, "pinned"), *tenant;
	size_t i;

	line(2, "%s: %s, %s", text_of(nic, "name"), text_of(nic, "kind"), port_of(nic).text);
	line(4, "qps %lld of %lld, counters %lld of %lld, pinned %s of %s", number_of(qps, "used"),
	     number_of(qps, "limit"), number_of(counters, "used"), number_of(counters, "limit"),
	     size_of(pinned, "used").text, size_of(pinned, "limit").text);
	if (number_of(nic, "waiting") || number_of(nic, "yields"))
		line(4, "claims waiting %lld, links recycled %lld", number_of(nic, "waiting"),
		     number_of(nic, "yields"));
	json_array_foreach(json_object_get(nic, "tenants"), i, tenant)
		print_tenant(tenant, json_object_get(nic, "holders"));
}

static void print_lease(json_t *lease)
{
	line(2, "lease %lld on %s: job %s, pid %lld, uid %lld%s", number_of(lease, "number"),
	     text_of(lease, "nic"), text_of(lease, "job"), number_of(lease, "pid"),
	     number_of(lease, "uid"), is_set(lease, "granted") ? "" : ", WAITING for links");
	line(4, "contexts %lld, signals %lld each, qps %lld, counters %lld",
	     number_of(lease, "contexts"), number_of(lease, "signals"), number_of(lease, "qps"),
	     number_of(lease, "counters"));
}

static void print_traffic(const char *who, json_t *traffic)
{
	if (number_of(traffic, "bytes_sent") || number_of(traffic, "bytes_received"))
		line(4, "%s: sending %s/s, receiving %s/s; in all %s and %s", who,
		     size_of(traffic, "sent_bytes_per_s").text,
		     size_of(traffic, "received_bytes_per_s").text,
		     size_of(traffic, "bytes_sent").text, size_of(traffic, "bytes_received").text);
}

static void print_interface(json_t *interface)
{
	json_t *cgroups = json_object_get(interface, "cgroups");
	size_t count = json_array_size(cgroups);

	line(2, "on %s: %s", text_of(interface, "name"),
	     is_known(interface, "trouble") ? text_of(interface, "trouble") : "counting");
	for (size_t i = 0; i < MIN(count, MOST_CGROUPS); i++) {
		json_t *cgroup = json_array_get(cgroups, i);

		print_traffic(text_of(cgroup, is_known(cgroup, "path") ? "path" : "id"), cgroup);
	}
	if (count > MOST_CGROUPS)
		line(4, "and %zu more cgroups, which --json lists", count - MOST_CGROUPS);
	print_traffic("other users", json_object_get(interface, "hidden"));
	print_traffic("removed cgroups", json_object_get(interface, "departed"));
	print_traffic("no known cgroup", json_object_get(interface, "unattributed"));
}

static void print_bypass(json_t *bypass)
{
	if (!strcmp(text_of(bypass, "state"), "on")) {
		print_section("Other traffic", json_object_get(bypass, "interfaces"),
			      print_interface);
	} else if (json_is_object(bypass)) {
		putchar('\n');
		line(0, "Other traffic: counting is %s", text_of(bypass, "state"));
		if (is_known(bypass, "reason"))
			line(2, "%s", text_of(bypass, "reason"));
	}
}

static void print_gpu_relay(json_t *relay)
{
	if (number_of(relay, "buffer_bytes") || number_of(relay, "forwarded_bytes"))
		line(4, "as a relay: forwarded %s, reduced %s, buffers %s",
		     size_of(relay, "forwarded_bytes").text, size_of(relay, "reduced_bytes").text,
		     size_of(relay, "buffer_bytes").text);
}

static void print_gpu(json_t *gpu)
{
	line(2, "%lld: %s at %s, %s", number_of(gpu, "index"), text_of(gpu, "name"),
	     text_of(gpu, "pci"), text_of(gpu, "state"));
	if (is_known(gpu, "reason"))
		line(4, "%s", text_of(gpu, "reason"));
	else if (strcmp(text_of(gpu, "state"), "off") != 0)
		line(4, "mapped %s; copies %lld (%s), kernels %lld (%s)",
		     size_of(gpu, "mapped_bytes").text, number_of(gpu, "copies"),
		     size_of(gpu, "copied_bytes").text, number_of(gpu, "kernels"),
		     size_of(gpu, "reduced_bytes").text);
	print_gpu_relay(json_object_get(gpu, "relay"));
}

static void print_gpus(json_t *gpus)
{
	print_section("GPUs", json_object_get(gpus, "devices"), print_gpu);
	if (json_array_size(json_object_get(gpus, "devices")) && is_known(gpus, "reason"))
		line(2, "%s", text_of(gpus, "reason"));
}

void status_print(json_t *status)
{
	print_node(json_object_get(status, "node"));
	print_ledger(json_object_get(status, "budgets"), json_object_get(status, "counters"));
	print_section("Rails", json_object_get(status, "rails"), print_rail);
	print_section("NICs", json_object_get(status, "nics"), print_nic);
	print_gpus(json_object_get(status, "gpu"));
	print_section("Leases", json_object_get(status, "leases"), print_lease);
	print_bypass(json_object_get(status, "bypass"));
	status_print_work(status);
	print_section("Peers", json_object_get(status, "peers"), print_peer);
	print_section("Links", json_object_get(status, "links"), print_link);
	status_print_failures(json_object_get(status, "failures"));
}
