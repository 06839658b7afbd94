/* Saves and loads membership for a handover. Deadlines stay as they were. */
#include <stdlib.h>

#include "daemon/membership/gathering.h"

static void keep_application(struct application *application, struct archive archive)
{
	archive_bytes(archive, "application", application, sizeof(*application));
	if (application->rank >= application->size || application->size > COMM_MAX_RANKS)
		archive_fail(archive, -EPROTO, "the state has a join of an impossible size");
}

void applicant_keep(struct membership *membership, struct applicant *applicant,
		    struct archive archive)
{
	keep_application(&applicant->application, archive);
	archive_number(archive, "ticket", &applicant->ticket);
	if (!applicant->ticket)
		return;
	archive_bytes(archive, "gatherer", &applicant->gatherer, sizeof(applicant->gatherer));
	archive_number(archive, "backstop_ns", &applicant->backstop_ns);
	archive_number(archive, "communicator", &applicant->communicator);
	if (!archive_is_loading(archive) || archive_failed(archive))
		return;
	if (archive_check(archive,
			  map_put(&membership->applicant_by_ticket, applicant->ticket, applicant),
			  "keep a join"))
		list_append(&membership->applicants, &applicant->node);
}

static void keep_attendee(struct attendee *attendee, struct archive archive)
{
	archive_bytes(archive, "card", &attendee->card, sizeof(attendee->card));
	archive_number(archive, "first_rank", &attendee->first_rank);
	archive_number(archive, "ready", &attendee->ready);
}

static void keep_seat(struct seat *seat, struct archive archive)
{
	archive_number(archive, "ticket", &seat->ticket);
	archive_number(archive, "attendee", &seat->attendee);
	archive_number(archive, "next_rank", &seat->next_rank);
	archive_number(archive, "uid", &seat->uid);
	archive_number(archive, "tenant", &seat->tenant);
	archive_number(archive, "pid", &seat->pid);
	archive_number(archive, "reopens", &seat->reopens);
}

static void keep_progress(struct gathering *gathering, struct archive archive)
{
	/* A canvass is not kept: the next daemon begins another, under another id. */
	uint64_t none = 0;

	archive_number(archive, "slots", &gathering->slots);
	archive_number(archive, "deadline_ns", &gathering->deadline_ns);
	archive_number(archive, "communicator",
		       gathering->is_canvassing ? &none : &gathering->communicator);
	archive_number(archive, "detour_ns", &gathering->detour_ns);
	archive_fault(archive, "failure", &gathering->failure);
}

static void save_gathering(struct gathering *gathering, struct archive archive)
{
	keep_application(&gathering->first, archive);
	keep_progress(gathering, archive);
	for (uint32_t i = 0; i < gathering->attendee_count; i++)
		keep_attendee(&gathering->attendees[i], archive_append(archive, "attendees"));
	for (uint32_t rank = 0; rank < gathering->first.size; rank++) {
		struct seat *seat = &gathering->seats[rank];
		struct archive item;

		if (!seat->ticket && !seat->reopens)
			continue;
		item = archive_append(archive, "seats");
		archive_number(item, "rank", &rank);
		keep_seat(seat, item);
	}
}

static bool ends_or_is_a_rank(const struct gathering *gathering, uint32_t rank)
{
	return rank == NO_RANK || rank < gathering->first.size;
}

/* These two return whether every index is within its array. */
static bool load_attendees(struct gathering *gathering, struct archive archive)
{
	for (uint32_t i = 0; i < gathering->attendee_count; i++) {
		struct attendee *attendee = &gathering->attendees[i];

		keep_attendee(attendee, archive_item(archive, "attendees", i));
		gathering->ready_count += attendee->ready;
		if (!ends_or_is_a_rank(gathering, attendee->first_rank))
			return false;
	}
	return true;
}

static bool load_seats(struct gathering *gathering, struct archive archive)
{
	archive_for_each(item, archive, "seats") {
		struct seat seat = { 0 };
		uint32_t rank = NO_RANK;

		archive_number(item, "rank", &rank);
		keep_seat(&seat, item);
		if (rank >= gathering->first.size || seat.attendee >= gathering->attendee_count ||
		    !ends_or_is_a_rank(gathering, seat.next_rank))
			return false;
		gathering->seats[rank] = seat;
		if (!seat.ticket)
			continue;
		gathering->joined++;
		archive_check(archive,
			      map_put(&gathering->seat_by_node,
				      gathering->attendees[seat.attendee].card.node,
				      &gathering->seats[rank]),
			      "keep a join");
	}
	return true;
}

/* Returns whether the list has gained it, though perhaps half loaded. */
static bool load_gathering(struct list *list, struct archive archive)
{
	size_t attendee_count = archive_count(archive, "attendees");
	struct application first = { 0 };
	struct gathering *gathering;
	struct attendee *attendees;

	keep_application(&first, archive);
	if (archive_failed(archive))
		return false;
	gathering = calloc(1, sizeof(*gathering) + first.size * sizeof(struct seat));
	attendees = calloc(MAX(attendee_count, 1), sizeof(*attendees));
	if (!gathering || !attendees) {
		free(gathering);
		free(attendees);
		return archive_check(archive, -ENOMEM, "keep a join");
	}
	gathering->first = first;
	gathering->attendees = attendees;
	gathering->attendee_count = (uint32_t)attendee_count;
	list_append(list, &gathering->node);
	keep_progress(gathering, archive);
	if (!load_attendees(gathering, archive) || !load_seats(gathering, archive))
		archive_fail(archive, -EPROTO, "the state has a join with an impossible seat");
	return true;
}

void membership_keep(struct membership *membership, struct archive archive)
{
	archive_number(archive, "deadline_ns", &membership->deadline_ns);
	archive_number(archive, "last_ticket", &membership->last_ticket);
	archive_number(archive, "foreign_claims_refused", &membership->foreign_claims_refused);
	if (archive_is_loading(archive)) {
		archive_for_each(item, archive, "gatherings")
			load_gathering(&membership->gatherings, item);
		archive_for_each(item, archive, "tombstones")
			membership->tombstone_count +=
				load_gathering(&membership->tombstones, item);
		list_for_each(gathering, &membership->gatherings, struct gathering, node)
			if (gathering->joined == gathering->first.size && !gathering->communicator)
				membership_wake_by(membership, 0);
		return;
	}
	list_for_each(gathering, &membership->gatherings, struct gathering, node)
		save_gathering(gathering, archive_append(archive, "gatherings"));
	list_for_each(tombstone, &membership->tombstones, struct gathering, node)
		save_gathering(tombstone, archive_append(archive, "tombstones"));
}
