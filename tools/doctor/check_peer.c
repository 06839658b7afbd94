/* The way to another node: its daemon is called, lends a rank, and data goes both ways. */
#include <arpa/inet.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "base/address.h"
#include "ipc/control.h"
#include "ipc/errand.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/transfer.h"
#include "tools/status/query.h"
#include "tools/status/words.h"

/* In the order of how far a call got. */
static const struct outcome {
	const char *name, *meaning, *cure;
} outcomes[] = {
	{ "confined", "is out of reach",
	  "give every daemon the key from 'railctl keygen', and an address in node.listen that the "
	  "others can reach" },
	{ "unreachable", "is unreachable",
	  "check the address and the route, and let TCP to that port through the firewalls" },
	{ "refused", "refused the connection",
	  "start its daemon, with the cluster key, since without one it listens on loopback; or "
	  "name the port that it has, as in HOST:PORT" },
	{ "silent", "took the connection and said nothing",
	  "run 'railctl doctor' there: its daemon may be frozen, or another program has the port" },
	{ "not_railyard", "does not answer as a Railyard daemon",
	  "name the daemon's port, as in HOST:PORT; 'railctl status' there shows it" },
	{ "itself", "is not a peer", "name another node" },
	{ "other_release", "runs a release that cannot talk to this one",
	  "install the same release on both nodes" },
	{ "wrong_key", "has another cluster key",
	  "copy one key file to both, byte for byte, and restart the daemon that had the other; "
	  "'railctl doctor' shows each node's fingerprint" },
	{ "one_way", "cannot answer",
	  "let it connect back to the addresses in this node's node.listen; 'railctl doctor' "
	  "there, naming this node, says what stops it" },
	{ "declined", "would not take part", "mend that on the peer" },
	{ "ready", NULL, NULL },
};

struct trial {
	struct exam *exam;
	const char *dir, *peer;
	unsigned timeout_s;
	rail_id id;
	struct transfer side;
	struct fault fault;
	json_t *answer; /* that of the address which got furthest */
};

static json_t *with_outcome(json_t *finding, const char *outcome)
{
	json_object_set_new(finding, "outcome", json_string(outcome));
	return finding;
}

static const struct outcome *outcome_of(json_t *answer)
{
	for (size_t i = 0; i < ARRAY_SIZE(outcomes); i++)
		if (!strcmp(text_of(answer, "outcome"), outcomes[i].name))
			return &outcomes[i];
	return outcomes;
}

static bool is_ready(json_t *answer)
{
	return !outcome_of(answer)->meaning;
}

static int call(struct trial *trial, const struct address *address)
{
	char ip[INET6_ADDRSTRLEN], id[2 * ERRAND_ID_BYTES + 1];
	struct words request;
	json_t *answer;

	inet_ntop(address->version == 6 ? AF_INET6 : AF_INET, address->bytes, ip, sizeof(ip));
	sodium_bin2hex(id, sizeof(id), trial->id.bytes, sizeof(trial->id.bytes));
	request = words_of("checkup %s %u %u %s", ip, address->port, trial->timeout_s, id);
	if (status_request(trial->dir, request.text, trial->timeout_s + STATUS_TIMEOUT_S, &answer,
			   &trial->fault) < 0)
		return trial->fault.code;
	if (trial->answer && outcome_of(answer) <= outcome_of(trial->answer)) {
		json_decref(answer);
	} else {
		json_decref(trial->answer);
		trial->answer = answer;
	}
	return 0;
}

/* This rank joins first, so that the other hears at once if the doctor is interrupted. */
static int invite(struct trial *trial, const struct address *addresses, unsigned count)
{
	int r = transfer_prepare(&trial->side, trial->dir, 0, &trial->fault);

	if (r < 0)
		return r;
	r = rail_id_create(trial->side.client, &trial->id);
	if (r < 0)
		return fault_set(&trial->fault, r, "%s", rail_last_error());
	r = transfer_begin_join(&trial->side, &trial->id, (count + 1) * trial->timeout_s);
	for (unsigned i = 0; r == 0 && i < count && !is_known(trial->answer, "release"); i++)
		r = call(trial, &addresses[i]);
	return r;
}

static json_t *links_to_peer(const struct trial *trial)
{
	json_t *status = NULL, *links = json_array(), *link;
	struct fault ignored;
	size_t i;

	status_query(trial->dir, trial->timeout_s, &status, &ignored);
	json_array_foreach(json_object_get(status, "links"), i, link)
		if (!strcmp(text_of(link, "id"), text_of(trial->answer, "id")))
			json_array_append(links, link);
	json_decref(status);
	return links;
}

static bool rail_has_fabric(const struct exam *exam, json_t *link)
{
	json_t *rail = json_array_get(json_object_get(exam->status, "rails"),
				      (size_t)number_of(link, "rail"));

	return rail && strcmp(text_of(rail, "transport"), "tcp") != 0;
}

static void report_link(struct exam *exam, json_t *link)
{
	const char *transport = text_of(link, "transport");
	long long rail = number_of(link, "rail");
	json_t *finding;

	if (!is_set(link, "up") && is_known(link, "trouble")) {
		finding = finding_add(exam, "link", RESULT_FAULT, "rail %lld (%s) is down: %s",
				      rail, transport, text_of(link, "trouble"));
		finding_cure(finding,
			     "check that rail's cable, addresses and firewall at both ends");
	} else if (!strcmp(transport, "tcp") && rail_has_fabric(exam, link) &&
		   !is_set(link, "point_to_point")) {
		finding =
			finding_add(exam, "link", RESULT_WARNING, "rail %lld fell back to TCP: %s",
				    rail, text_of(link, "reason"));
		finding_cure(finding, "run 'railctl doctor' on the peer");
	} else if (is_set(link, "up") || number_of(link, "bytes_sent")) {
		finding = finding_add(exam, "link", RESULT_OK, "rail %lld uses %s, because %s",
				      rail, transport, text_of(link, "reason"));
	} else {
		finding = finding_add(exam, "link", RESULT_SKIPPED,
				      "rail %lld (%s) has carried nothing", rail, transport);
	}
	json_object_update_new(finding, json_pack("{sI ss}", "rail", rail, "transport", transport));
}

static struct words rate_of(uint64_t bits_per_s)
{
	bool is_fast = bits_per_s >= 1000000000;

	return words_of("%.1f %cbit/s", (double)bits_per_s / (is_fast ? 1e9 : 1e6),
			is_fast ? 'G' : 'M');
}

static void report_figures(struct exam *exam, const struct transfer_figures *figures)
{
	json_t *numbers =
		json_pack("{sI sI sI sI}", "checked_bytes", (json_int_t)figures->checked_bytes,
			  "round_trip_ns", (json_int_t)figures->round_trip_ns, "sent_bits_per_s",
			  (json_int_t)figures->sent_bits_per_s, "received_bits_per_s",
			  (json_int_t)figures->received_bits_per_s);
	json_t *finding = finding_add(
		exam, "transfer", RESULT_OK, "%s arrived intact: %s out, %s back, round trip %s",
		size_of(numbers, "checked_bytes").text, rate_of(figures->sent_bits_per_s).text,
		rate_of(figures->received_bits_per_s).text, time_of(numbers, "round_trip_ns").text);

	json_object_update_new(finding, numbers);
}

static void transfer(struct trial *trial)
{
	struct transfer_figures figures;
	int r = transfer_lead(&trial->side, trial->timeout_s, &figures);
	json_t *links = links_to_peer(trial), *link;
	size_t i;

	json_array_foreach(links, i, link)
		report_link(trial->exam, link);
	json_decref(links);
	if (r == 0)
		report_figures(trial->exam, &figures);
	else
		finding_cure(
			finding_add(trial->exam, "transfer", RESULT_FAULT, "%s", trial->fault.text),
			"%s",
			r == -EILSEQ ? "keep jobs off these nodes, and test their NICs, cables and "
				       "memory"
				     : "run 'railctl doctor' and 'railctl events' on both nodes; "
				       "if only "
				       "large transfers stall, compare the MTUs along the way");
}

static void report_greeting(struct trial *trial)
{
	const char *ours = text_of(json_object_get(trial->exam->status, "node"), "release");
	const char *theirs = text_of(trial->answer, "release");
	bool is_same = !strcmp(ours, theirs);
	json_t *finding = finding_add(trial->exam, "peer", is_same ? RESULT_OK : RESULT_WARNING,
				      "%s is node %s, with the same key and release %s",
				      trial->peer, text_of(trial->answer, "node"), theirs);

	if (!is_same)
		finding_cure(finding,
			     "this node has %s; the two work together, but upgrade the older",
			     ours);
	with_outcome(finding, "ready");
}

static void report_failed_call(struct trial *trial)
{
	const struct outcome *outcome = outcome_of(trial->answer);
	const char *message = text_of(trial->answer, "message");
	/* The handshake's sentences end in cures of their own. */
	size_t length =
		is_known(trial->answer, "release") ? strlen(message) : strcspn(message, ";");
	json_t *finding = finding_add(trial->exam, "peer", RESULT_FAULT, "%s %s (%.*s)",
				      trial->peer, outcome->meaning, (int)length, message);

	finding_cure(with_outcome(finding, outcome->name), "%s", outcome->cure);
}

static void report_untried(struct exam *exam, const char *why, const char *cure)
{
	json_t *finding = finding_add(exam, "peer", RESULT_FAULT, "not tried: %s", why);

	finding_cure(with_outcome(finding, "not_tried"), "%s", cure);
}

void check_peer(struct exam *exam, const char *dir, const char *peer, unsigned timeout_s)
{
	struct trial trial = { .exam = exam, .dir = dir, .peer = peer, .timeout_s = timeout_s };
	struct address addresses[MEETING_ADDRESSES];
	int count;

	if (!exam->status) {
		report_untried(exam, "the transfer goes through this node's daemon", "start it");
		return;
	}
	count = address_resolve(peer, addresses, ARRAY_SIZE(addresses), &trial.fault);
	if (count < 0) {
		finding_cure(with_outcome(finding_add(exam, "peer", RESULT_FAULT, "%s",
						      trial.fault.text),
					  "unknown_host"),
			     "name the peer as HOST, HOST:PORT or [IPV6]:PORT");
	} else if (invite(&trial, addresses, (unsigned)count) < 0) {
		report_untried(exam, trial.fault.text,
			       trial.fault.code == -EPERM ? "run this as root"
							  : "mend that on this node");
	} else if (!is_ready(trial.answer)) {
		report_failed_call(&trial);
	} else {
		report_greeting(&trial);
		transfer(&trial);
	}
	transfer_end(&trial.side);
	json_decref(trial.answer);
}
