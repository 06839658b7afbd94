#include "daemon/why/finding.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

const char *health_name(enum health health)
{
	static const char *const names[] = {
		[HEALTH_HEALTHY] = "healthy", [HEALTH_DEGRADED] = "degraded",
		[HEALTH_UNKNOWN] = "unknown", [HEALTH_STUCK] = "stuck",
		[HEALTH_FAILED] = "failed",
	};

	return names[health];
}

const char *verdict_name(enum verdict verdict)
{
	static const char *const names[] = {
		[VERDICT_RUNNING] = "running",
		[VERDICT_FINISHED] = "finished",
		[VERDICT_WAITING] = "waiting",
		[VERDICT_MOVING] = "moving",
		[VERDICT_RATE_CAPPED] = "rate_capped",
		[VERDICT_STRAGGLER] = "straggler",
		[VERDICT_STOPPED] = "stopped",
		[VERDICT_ABSENT] = "absent",
		[VERDICT_CYCLE] = "cycle",
		[VERDICT_STALLED] = "stalled",
		[VERDICT_DEAD] = "dead",
		[VERDICT_MISMATCHED] = "mismatched",
		[VERDICT_OVER_BUDGET] = "over_budget",
		[VERDICT_LINK_DOWN] = "link_down",
		[VERDICT_ABORTED] = "aborted",
		[VERDICT_ERROR] = "error",
		[VERDICT_UNKNOWN] = "unknown",
	};

	return names[verdict];
}

void finding_keep_worse(struct finding *finding, const struct finding *other)
{
	if (other->sentence[0] && (!finding->sentence[0] || other->health > finding->health))
		*finding = *other;
}

void finding_add_culprit(struct finding *finding, const struct culprit *culprit)
{
	if (finding->culprit_count < CULPRITS_KEPT)
		finding->culprits[finding->culprit_count++] = *culprit;
}

static const char *communicator_name(const struct picture *picture, const struct rank_fact *rank)
{
	const struct communicator_view *view = picture_communicator(picture, rank->communicator);

	return view ? view->site->name : "unknown";
}

void finding_blame(struct finding *finding, const struct picture *picture,
		   const struct rank_fact *rank)
{
	struct culprit culprit = {
		.communicator = communicator_name(picture, rank),
		.node = picture_node_name(picture, rank->node),
		.rank = rank->rank,
		.pid = rank->pid,
		.is_stopped = picture_is_stopped(picture, rank),
	};

	finding_add_culprit(finding, &culprit);
}

void say(struct finding *finding, const char *format, ...)
{
	size_t used = strlen(finding->sentence);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(finding->sentence + used, sizeof(finding->sentence) - used, format, arguments);
	va_end(arguments);
	text_make_printable(finding->sentence + used);
}

void say_duration(struct finding *finding, uint64_t ns)
{
	if (ns < NS_PER_S)
		say(finding, "%" PRIu64 " ms", ns / NS_PER_MS);
	else if (ns < 10 * NS_PER_S)
		say(finding, "%.2g s", (double)ns / NS_PER_S);
	else
		say(finding, "%" PRIu64 " s", ns / NS_PER_S);
}

void say_ranks(struct finding *finding, const uint32_t *ranks, size_t count)
{
	struct fault list = { 0 };

	fault_append_ranks(&list, ranks, MIN(count, CULPRITS_KEPT));
	say(finding, "%s", list.text);
	if (count > CULPRITS_KEPT)
		say(finding, " and %zu more", count - CULPRITS_KEPT);
}

void say_rank(struct finding *finding, const struct picture *picture, const struct rank_fact *rank)
{
	say(finding, "rank %u (node %s, pid %u)", rank->rank,
	    picture_node_name(picture, rank->node), rank->pid);
}

void say_member(struct finding *finding, const struct picture *picture,
		const struct rank_fact *rank)
{
	say_rank(finding, picture, rank);
	say(finding, " of communicator %s", communicator_name(picture, rank));
}

void say_operation(struct finding *finding, const struct wait_view *wait)
{
	const struct blockage *blockage = wait->blockage;

	if (wait->domain)
		say(finding, "a one-sided call by rank %u", wait->rank->rank);
	else if (blockage->kind < OP_SEND)
		say(finding, "%s %" PRIu64, operation_name(blockage->kind), blockage->sequence);
	else
		say(finding, "a %s by rank %u with tag %" PRIu64,
		    blockage->kind == OP_SEND ? "send" : "receive", wait->rank->rank,
		    blockage->tag);
	say(finding, " on communicator %s", wait->communicator->site->name);
}

enum verdict say_link(struct finding *finding, const struct picture *picture,
		      const struct link_fact *link)
{
	if (link->has_spare)
		say(finding, "rail %u of ", link->rail);
	say(finding, "the link from node %s to node %s, which is %s: %s",
	    picture_node_name(picture, link->node), picture_node_name(picture, link->other),
	    link->is_over_budget ? "over budget" : "down", link->cause.text);
	return link->is_over_budget ? VERDICT_OVER_BUDGET : VERDICT_LINK_DOWN;
}
