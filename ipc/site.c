#include "ipc/site.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "ipc/client_page.h"

int site_open(struct site *site, const struct site_host *host, void *segment,
	      struct topology *topology, uint32_t index, const struct tuning *tuning,
	      const char *name, uint32_t self)
{
	struct segment_layout at = segment_layout(topology, index, tuning);
	char *base = segment;

	*site = (struct site){
		.host = host,
		.header = segment,
		.members = (struct member_area *)(base + at.members),
		.departures = (struct departure *)(base + at.departures),
		.tables = (struct block_row *)(base + at.tables),
		.scratch = base + at.scratch,
		.staging = base + at.staging,
		.bounce = base + at.bounce,
		.mailboxes = (struct mailbox *)(base + at.mailboxes),
		.topology = topology,
		.tuning = *tuning,
		.index = index,
		.member_count = topology_site_size(topology, index),
		.everyone = low_bits(topology_site_size(topology, index)),
		.self = self,
		.fold_sources = calloc(topology->ranks, sizeof(*site->fold_sources)),
	};
	text_copy(site->name, sizeof(site->name), name);
	return site->fold_sources ? 0 : -ENOMEM;
}

void site_close(struct site *site)
{
	topology_free(site->topology);
	free(site->fold_sources);
	site->topology = NULL;
	site->fold_sources = NULL;
}

void site_wake_armed(struct site *site, uint64_t members)
{
	members &= site->everyone;
	for_each_bit(member, members & atomic_fetch_and(&site->header->armed, ~members))
		site->host->wake(site, (uint32_t)member,
				 atomic_load(&site->members[member].sleeper) == SLEEPER_WAITER
					 ? SLEEPER_WAITER
					 : SLEEPER_HELPER);
}

void site_ring_daemon(struct site *site)
{
	struct segment_header *header = site->header;

	if (site->self != SITE_DAEMON && !atomic_load(&header->daemon_polling) &&
	    !atomic_load(&header->daemon_rung) && !atomic_exchange(&header->daemon_rung, 1))
		site->host->ring_daemon(site);
}

bool site_has_claimer(const struct site *site, uint64_t members)
{
	for_each_bit(member, members & ~atomic_load(&site->header->followed))
		if (atomic_load(&site->members[member].claiming))
			return true;
	return false;
}

static struct participant *participant_at(const struct site *site, uint32_t index)
{
	return index < site->member_count ? &site->members[index].participant
					  : &site->header->daemon;
}

int site_fail(struct site *site, const struct fault *fault)
{
	uint32_t nobody = 0;

	if (atomic_exchange(&site->has_raised, true))
		return fault->code;
	/* The text is whole before the word names it, whatever becomes of this process. */
	participant_at(site, site->self)->fault = *fault;
	atomic_compare_exchange_strong(&site->header->failed_by, &nobody, site->self + 1);
	site_wake(site, site->everyone);
	site_ring_daemon(site);
	return fault->code;
}

int site_fail_as(struct site *site, int code, const char *format, ...)
{
	char text[FAULT_TEXT_BYTES];
	struct fault fault;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fault_set(&fault, code, "communicator %s: %s", site->name, text);
	return site_fail(site, &fault);
}

int site_fail_corrupt(struct site *site, const char *what)
{
	return site_fail_as(site, -EPROTO,
			    "its shared memory holds %s; look for a stray write in the job", what);
}

int site_failure(const struct site *site, struct fault *fault)
{
	return fault_import(
		fault, &participant_at(site, atomic_load(&site->header->failed_by) - 1)->fault);
}

bool site_hold(struct site *site)
{
	if (!site->holds++)
		atomic_store(&participant_at(site, site->self)->busy, 1);
	if (!site_failed(site))
		return true;
	site_release(site);
	return false;
}

void site_release(struct site *site)
{
	/* Pairs with the load in site_find_holder(): the buffers have been left. */
	if (!--site->holds)
		atomic_store_explicit(&participant_at(site, site->self)->busy, 0,
				      memory_order_release);
}

int site_find_holder(const struct site *site)
{
	for (uint32_t member = 0; member < site->member_count; member++)
		if (member != site->self && atomic_load(&site->members[member].participant.busy))
			return (int)member;
	return site->self != SITE_DAEMON && atomic_load(&site->header->daemon.busy) ? SITE_DAEMON
										    : -1;
}

void site_describe_collective(const struct site *site, struct fault *fault, int code,
			      enum operation_kind kind, uint64_t sequence)
{
	fault_set(fault, code, "%s %" PRIu64 " on communicator %s", operation_name(kind), sequence,
		  site->name);
}

void site_describe_message(const struct site *site, struct fault *fault, int code, uint32_t rank,
			   const struct descriptor *descriptor)
{
	if (descriptor->signature.kind == OP_SEND)
		fault_set(fault, code, "send from rank %u to rank %d", rank, descriptor->peer);
	else if (descriptor->peer == ANY_SOURCE)
		fault_set(fault, code, "receive by rank %u from any rank", rank);
	else
		fault_set(fault, code, "receive by rank %u from rank %d", rank, descriptor->peer);
	fault_append(fault, " with tag %" PRIu64 " on communicator %s", descriptor->tag,
		     site->name);
}
