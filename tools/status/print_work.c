/* The sections of status that tell of tenants and their work. */
#include <stdio.h>
#include <string.h>

#include "tools/status/print.h"
#include "tools/status/words.h"

#define MOST_FAILURES 10

static struct words amount_of(const char *quota, json_t *use, const char *key)
{
	if (strstr(quota, "memory") || !strcmp(quota, "pinned"))
		return size_of(use, key);
	return words_of("%lld", number_of(use, key));
}

static void print_tenant(json_t *tenant)
{
	struct fault uses = { 0 };
	const char *name;
	json_t *use;

	line(2, "%s: weight %lld, %s", text_of(tenant, "name"), number_of(tenant, "weight"),
	     is_known(tenant, "bits_per_s")
		     ? words_of("capped at %g Mbit/s",
				(double)number_of(tenant, "bits_per_s") / 1e6)
			       .text
		     : "no cap");
	line(4, "sent %s, received %s, proxied %s", size_of(tenant, "sent_bytes").text,
	     size_of(tenant, "received_bytes").text, size_of(tenant, "proxy_bytes").text);
	json_object_foreach(json_object_get(tenant, "quotas"), name, use) {
		fault_append(&uses, "%s%s %s", *uses.text ? ", " : "", name,
			     amount_of(name, use, "used").text);
		if (is_known(use, "limit"))
			fault_append(&uses, " of %s", amount_of(name, use, "limit").text);
	}
	line(4, "%s", uses.text);
}

static void print_latencies(const char *what, long long done, json_t *latencies)
{
	if (number_of(latencies, "count"))
		line(4, "%s: %lld done, p50 %s, p90 %s, p99 %s, max %s", what, done,
		     time_of(latencies, "p50_ns").text, time_of(latencies, "p90_ns").text,
		     time_of(latencies, "p99_ns").text, time_of(latencies, "max_ns").text);
}

static void print_usage(json_t *user)
{
	json_t *latency = json_object_get(user, "latency");

	line(4, "input %s, sent %s, received %s, proxied %s", size_of(user, "input_bytes").text,
	     size_of(user, "bytes_sent").text, size_of(user, "bytes_received").text,
	     size_of(user, "bytes_proxied").text);
	print_latencies("collectives", number_of(user, "collectives_done"),
			json_object_get(latency, "collective"));
	print_latencies("messages", number_of(user, "messages_done"),
			json_object_get(latency, "message"));
}

static void print_job(json_t *job)
{
	line(2, "%s: tenant %s, clients %lld, communicators %lld, in flight %lld%s",
	     text_of(job, "name"), text_of(job, "tenant"), number_of(job, "clients"),
	     number_of(job, "communicators"), number_of(job, "in_flight"),
	     number_of(job, "failed")	 ? ", FAILED"
	     : number_of(job, "stalled") ? ", STALLED"
					 : "");
	print_usage(job);
}

static void print_clients(json_t *clients)
{
	json_t *client;
	size_t i;

	if (!heading("Clients", clients))
		return;
	line(2, "%8s %8s %7s %12s %10s  %s", "pid", "uid", "weight", "allocations", "memory",
	     "job");
	json_array_foreach(clients, i, client)
		line(2, "%8lld %8lld %7lld %12lld %10s  %s", number_of(client, "pid"),
		     number_of(client, "uid"), number_of(client, "weight"),
		     number_of(client, "allocations"), size_of(client, "memory_bytes").text,
		     text_of(client, "job"));
}

static void print_ranks(json_t *ranks)
{
	json_t *rank;
	size_t i;

	line(4, "%5s %8s %10s %10s %5s %6s %6s %10s", "rank", "pid", "posted", "done", "ring",
	     "sends", "recvs", "messages");
	json_array_foreach(ranks, i, rank)
		line(4, "%5lld %8lld %10lld %10lld %5lld %6lld %6lld %10lld%s",
		     number_of(rank, "rank"), number_of(rank, "pid"),
		     number_of(rank, "collectives_posted"), number_of(rank, "collectives_done"),
		     number_of(rank, "ring_depth"), number_of(rank, "sends_pending"),
		     number_of(rank, "receives_pending"), number_of(rank, "messages_done"),
		     is_set(rank, "gone") ? "  gone" : "");
}

static void print_operation(json_t *operation)
{
	struct fault words = { 0 };
	json_t *peer = json_object_get(operation, "peer");

	if (json_is_integer(json_object_get(operation, "rank")))
		fault_append(&words, "rank %lld: ", number_of(operation, "rank"));
	fault_append(&words, "%s", text_of(operation, "kind"));
	if (json_is_integer(json_object_get(operation, "sequence")))
		fault_append(&words, " #%lld", number_of(operation, "sequence"));
	if (strcmp(text_of(operation, "kind"), "barrier") != 0)
		fault_append(&words, ", %lld x %s", number_of(operation, "count"),
			     text_of(operation, "type"));
	if (json_is_integer(peer))
		fault_append(&words, ", peer rank %lld", number_of(operation, "peer"));
	else if (peer)
		fault_append(&words, ", any source");
	if (peer)
		fault_append(&words, ", tag %s", text_of(operation, "tag"));
	fault_append(&words, ", %s", text_of(operation, "state"));
	if (is_known(operation, "waits_for"))
		fault_append(&words, " for %s", text_of(operation, "waits_for"));
	if (is_known(operation, "age_ns"))
		fault_append(&words, ", %s old", time_of(operation, "age_ns").text);
	if (number_of(operation, "rounds") > 1)
		fault_append(&words, ", %lld of %lld rounds done",
			     number_of(operation, "rounds_done"), number_of(operation, "rounds"));
	line(4, "in flight: %s", words.text);
}

static void print_domain(json_t *domain)
{
	line(4, "domain %lld of rank %lld: contexts %lld, slots %lld, windows %lld, pending %lld%s",
	     number_of(domain, "generation"), number_of(domain, "rank"),
	     number_of(domain, "contexts"), number_of(domain, "slots"),
	     number_of(domain, "windows"), number_of(domain, "pending"),
	     is_set(domain, "armed") ? ", armed" : "");
	line(6, "puts %lld, gets %lld, signals %lld, barriers %lld, local %s, remote %s",
	     number_of(domain, "puts_taken"), number_of(domain, "gets_taken"),
	     number_of(domain, "signals_taken"), number_of(domain, "barriers_taken"),
	     size_of(domain, "bytes_local").text, size_of(domain, "bytes_remote").text);
	if (is_known(domain, "awaited"))
		line(6, "has waited %s for rank %lld", time_of(domain, "waited_ns").text,
		     number_of(domain, "awaited"));
	else if (is_known(domain, "waited_ns"))
		line(6, "has waited %s", time_of(domain, "waited_ns").text);
}

static void print_wiring(json_t *wiring)
{
	json_t *relay;
	size_t i;

	line(4, "wiring: links %lld, packed collectives %lld, detoured %s",
	     number_of(wiring, "links"), number_of(wiring, "packed_collectives"),
	     size_of(wiring, "detoured_bytes").text);
	json_array_foreach(json_object_get(wiring, "relays"), i, relay) {
		if (is_set(relay, "available"))
			line(6, "relay %s: %s", text_of(relay, "node"),
			     is_set(relay, "in_use") ? "in use" : "available");
		else
			line(6, "relay %s: UNAVAILABLE: %s", text_of(relay, "node"),
			     text_of(relay, "reason"));
	}
}

static void print_communicator(json_t *communicator)
{
	json_t *operation, *domain;
	size_t i;

	line(2, "%s (id %s): job %s, size %lld, sites %lld", text_of(communicator, "name"),
	     text_of(communicator, "id"), text_of(communicator, "job"),
	     number_of(communicator, "size"), number_of(communicator, "sites"));
	if (json_is_string(json_object_get(communicator, "failure")))
		line(4, "FAILED: %s", text_of(communicator, "failure"));
	if (json_is_string(json_object_get(communicator, "stall")))
		line(4, "%s: %s",
		     json_is_true(json_object_get(communicator, "stalled")) ? "STALLED" : "pending",
		     text_of(communicator, "stall"));
	if (is_known(communicator, "why_staged"))
		line(4, "device memory is staged: %s", text_of(communicator, "why_staged"));
	else if (is_known(communicator, "gpu_route"))
		line(4, "device memory goes by GPUDirect");
	if (is_known(communicator, "wiring"))
		print_wiring(json_object_get(communicator, "wiring"));
	print_usage(communicator);
	print_ranks(json_object_get(communicator, "ranks"));
	json_array_foreach(json_object_get(communicator, "operations"), i, operation)
		print_operation(operation);
	json_array_foreach(json_object_get(communicator, "domains"), i, domain)
		print_domain(domain);
}

static void print_gathering(json_t *join)
{
	json_t *absent = json_object_get(join, "absent"), *rank;
	long long unlisted = number_of(join, "size") - number_of(join, "joined") -
			     (long long)json_array_size(absent);
	struct fault ranks = { 0 };
	size_t i;

	fault_append(&ranks, json_array_size(absent) == 1 ? "rank" : "ranks");
	json_array_foreach(absent, i, rank)
		fault_append(&ranks, "%s %lld", i ? "," : "", (long long)json_integer_value(rank));
	if (unlisted > 0)
		fault_append(&ranks, " and %lld more", unlisted);
	line(2, "%s: %lld of %lld joined; waiting for %s", text_of(join, "name"),
	     number_of(join, "joined"), number_of(join, "size"), ranks.text);
}

static void print_join(json_t *join)
{
	if (!json_object_get(join, "seeking")) {
		print_gathering(join);
		return;
	}
	line(2, "%s: rank %lld of %lld is looking for the daemon at %s", text_of(join, "name"),
	     number_of(join, "rank"), number_of(join, "size"), text_of(join, "seeking"));
	if (json_is_string(json_object_get(join, "setback")))
		line(4, "latest setback: %s", text_of(join, "setback"));
}

static void print_relayed(json_t *relayed)
{
	struct fault nodes = { 0 };
	json_t *node;
	size_t i;

	json_array_foreach(json_object_get(relayed, "nodes"), i, node)
		if (json_is_string(node))
			fault_append(&nodes, "%s%s", i ? ", " : "", json_string_value(node));
	line(2, "%s (id %s): uid %lld, size %lld, on %s", text_of(relayed, "name"),
	     text_of(relayed, "id"), number_of(relayed, "uid"), number_of(relayed, "size"),
	     nodes.text);
	line(4, "%sforwarded %s, reduced %s, buffer %s",
	     is_set(relayed, "member") ? "as a member, for sends: " : "",
	     size_of(relayed, "forwarded_bytes").text, size_of(relayed, "reduced_bytes").text,
	     size_of(relayed, "buffer_bytes").text);
}

static void print_relaying(json_t *relaying)
{
	json_t *communicators = json_object_get(relaying, "communicators"), *relayed;
	size_t i;

	if (!json_array_size(communicators) && !number_of(relaying, "serving") &&
	    !number_of(relaying, "forwarded_bytes") && !number_of(relaying, "refusals"))
		return;
	putchar('\n');
	line(0, "Relaying%s: forwarded %s, reduced %s, refusals %lld",
	     is_set(relaying, "allowed") ? "" : " (off)", size_of(relaying, "forwarded_bytes").text,
	     size_of(relaying, "reduced_bytes").text, number_of(relaying, "refusals"));
	json_array_foreach(communicators, i, relayed)
		print_relayed(relayed);
}

void status_print_work(json_t *status)
{
	print_section("Tenants", json_object_get(status, "tenants"), print_tenant);
	print_section("Jobs", json_object_get(status, "jobs"), print_job);
	print_clients(json_object_get(status, "clients"));
	print_section("Communicators", json_object_get(status, "communicators"),
		      print_communicator);
	print_section("Joins", json_object_get(status, "joins"), print_join);
	print_relaying(json_object_get(status, "relaying"));
}

void status_print_failures(json_t *failures)
{
	size_t count = json_array_size(failures);

	if (!heading("Recent failures", failures))
		return;
	if (count > MOST_FAILURES)
		line(2, "%zu earlier ones, which --json lists", count - MOST_FAILURES);
	for (size_t i = count - MIN(count, MOST_FAILURES); i < count; i++) {
		json_t *failure = json_array_get(failures, i);

		line(2, "%s ago, job %s of tenant %s:", time_of(failure, "age_ns").text,
		     text_of(failure, "job"), text_of(failure, "tenant"));
		line(4, "%s", text_of(failure, "message"));
	}
}
