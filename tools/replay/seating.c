#include "tools/replay/seating.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/map.h"

struct name {
	char text[NAME_BYTES];
	bool has_group;
	uint32_t *users, user_count; /* if no file lists it */
};

struct member {
	struct group *group;
	uint32_t rank, seat;
};

struct group {
	struct group *next;
	uint32_t name, size;
	bool is_used;
	struct member members[];
};

struct seating {
	uint32_t ranks, seats;
	json_t *name_indices;
	struct name *names;
	uint32_t name_count;
	struct group *groups, **groups_end;
	struct map members; /* by name and rank */
};

static uint64_t key_of(uint32_t name, uint32_t rank)
{
	return (uint64_t)name << 16 | rank;
}

static struct member *member_of(const struct seating *seating, uint32_t name, uint32_t rank)
{
	return rank < seating->ranks ? map_get(&seating->members, key_of(name, rank)) : NULL;
}

struct seating *seating_new(uint32_t ranks)
{
	struct seating *seating = calloc(1, sizeof(*seating));
	struct fault ignored;

	if (!seating)
		return NULL;
	seating->ranks = ranks;
	seating->groups_end = &seating->groups;
	seating->name_indices = json_object();
	if (seating_define(seating, &(struct chakra_group){ 0 }, &ignored) >= 0)
		return seating;
	seating_free(seating);
	return NULL;
}

void seating_free(struct seating *seating)
{
	if (!seating)
		return;
	for (struct group *group = seating->groups, *next; group; group = next) {
		next = group->next;
		free(group);
	}
	for (uint32_t i = 0; i < seating->name_count; i++)
		free(seating->names[i].users);
	free(seating->names);
	json_decref(seating->name_indices);
	map_clear(&seating->members);
	free(seating);
}

int seating_name(struct seating *seating, const char *text, struct fault *fault)
{
	const char *key = text ? text : "";
	const json_t *known = json_object_get(seating->name_indices, key);
	uint32_t index = seating->name_count;
	struct name *name;

	if (known)
		return (int)json_integer_value(known);
	if (index > SEATING_MOST_NAMES)
		return fault_set(fault, FAULT_LIMIT, "is past the limit of %d groups",
				 SEATING_MOST_NAMES);
	name = ARRAY_APPEND(seating->names, seating->name_count);
	if (!name)
		return out_of_memory(fault);
	*name = (struct name){ 0 };
	text_copy(name->text, sizeof(name->text), text ? text : "world");
	if (json_object_set_new_nocheck(seating->name_indices, key, json_integer(index)) < 0)
		return out_of_memory(fault);
	return (int)index;
}

/* NULL `ranks` count up from zero. */
static int add_group(struct seating *seating, uint32_t name, const uint32_t *ranks, uint32_t size,
		     struct fault *fault)
{
	const char *text = seating->names[name].text;
	struct group *group;

	seating->seats += size;
	if (seating->seats > SEATING_MOST_SEATS)
		return fault_set(fault, FAULT_LIMIT, "is past the limit of %u members of groups",
				 SEATING_MOST_SEATS);
	group = calloc(1, sizeof(*group) + size * sizeof(*group->members));
	if (!group)
		return out_of_memory(fault);
	group->name = name;
	group->size = size;
	group->is_used = seating->names[name].user_count != 0;
	seating->names[name].has_group = true;
	*seating->groups_end = group;
	seating->groups_end = &group->next;
	for (uint32_t i = 0; i < size; i++) {
		uint32_t rank = ranks ? ranks[i] : i;
		const struct member *already = member_of(seating, name, rank);

		if (rank >= seating->ranks)
			return fault_set(fault, -EINVAL,
					 "lists rank %u in group '%s', but its trace is missing",
					 rank, text);
		if (already)
			return fault_set(fault, -EINVAL, "lists rank %u in group '%s' %s", rank,
					 text,
					 already->group == group
						 ? "twice"
						 : "with other members than an earlier list has");
		group->members[i] = (struct member){ .group = group, .rank = rank };
		if (map_put(&seating->members, key_of(name, rank), &group->members[i]) < 0)
			return out_of_memory(fault);
	}
	return 0;
}

static bool is_known(const struct seating *seating, uint32_t name, const uint32_t *ranks,
		     uint32_t size)
{
	const struct member *first = member_of(seating, name, ranks ? ranks[0] : 0);

	if (!first || first->group->size != size)
		return false;
	for (uint32_t i = 0; i < size; i++)
		if (first->group->members[i].rank != (ranks ? ranks[i] : i))
			return false;
	return true;
}

int seating_define(struct seating *seating, const struct chakra_group *group, struct fault *fault)
{
	uint32_t size = group->size ? (uint32_t)group->size : seating->ranks;
	const uint32_t *ranks = group->size ? group->ranks : NULL;
	int name = seating_name(seating, group->name, fault);

	if (name < 0)
		return name;
	return is_known(seating, (uint32_t)name, ranks, size)
		       ? 0
		       : add_group(seating, (uint32_t)name, ranks, size, fault);
}

static int note_use(struct seating *seating, uint32_t index, uint32_t rank, struct fault *fault)
{
	struct member *member = member_of(seating, index, rank);
	struct name *name = &seating->names[index];
	uint32_t *user;

	if (member)
		member->group->is_used = true;
	if (name->has_group || (name->user_count && name->users[name->user_count - 1] == rank))
		return 0;
	user = ARRAY_APPEND(name->users, name->user_count);
	if (!user)
		return out_of_memory(fault);
	*user = rank;
	return 0;
}

static int add_unlisted(struct seating *seating, struct census *census, struct fault *fault)
{
	for (uint32_t i = 0; i < seating->name_count; i++) {
		const struct name *name = &seating->names[i];
		struct fault cause;

		if (!name->user_count)
			continue;
		if (add_group(seating, i, name->users, name->user_count, &cause) < 0)
			return fault_set(fault, cause.code, "group '%s': %s", name->text,
					 cause.text);
		census->unlisted_groups++;
	}
	return 0;
}

/* Until the last group is seated, a program's rounds are those that it takes part in. */
static int seat_group(const struct seating *seating, struct group *group, uint32_t number,
		      struct program *programs)
{
	uint32_t round = 0;

	for (uint32_t i = 0; i < group->size; i++)
		round = MAX(round, programs[group->members[i].rank].sizes.rounds);
	for (uint32_t i = 0; i < group->size; i++) {
		struct program *program = &programs[group->members[i].rank];
		struct seat *seat = ARRAY_APPEND(program->seats, program->sizes.seats);

		if (!seat)
			return -ENOMEM;
		*seat = (struct seat){ number, i, group->size, round, "" };
		text_copy(seat->name, sizeof(seat->name), seating->names[group->name].text);
		group->members[i].seat = program->sizes.seats - 1;
		program->sizes.rounds = round + 1;
	}
	return 0;
}

int seating_finish(struct seating *seating, struct traces *traces, struct fault *fault)
{
	uint32_t groups = 0, rounds = 0;
	int r = 0;

	for (uint32_t rank = 0; rank < traces->ranks; rank++) {
		const struct program *program = &traces->programs[rank];

		for (uint32_t i = 0; r >= 0 && i < program->sizes.transfers; i++)
			r = note_use(seating, program->transfers[i].seat, rank, fault);
	}
	if (r >= 0)
		r = add_unlisted(seating, &traces->census, fault);
	for (struct group *group = seating->groups; r >= 0 && group; group = group->next)
		if (group->is_used && seat_group(seating, group, groups++, traces->programs) < 0)
			r = out_of_memory(fault);
	for (uint32_t rank = 0; rank < traces->ranks; rank++)
		rounds = MAX(rounds, traces->programs[rank].sizes.rounds);
	for (uint32_t rank = 0; rank < traces->ranks; rank++)
		traces->programs[rank].sizes.rounds = rounds;
	return r;
}

int seating_place(const struct seating *seating, uint32_t rank, struct transfer *transfer,
		  struct fault *fault)
{
	const struct member *own = member_of(seating, transfer->seat, rank);
	const char *name = seating->names[transfer->seat].text;

	if (!own)
		return fault_set(fault, -EINVAL, "is in group '%s', which does not have rank %u",
				 name, rank);
	if (transfer_is_message(transfer)) {
		const struct member *peer = member_of(seating, transfer->seat, transfer->peer);

		if (transfer->peer >= seating->ranks)
			return fault_set(fault, -EINVAL,
					 "has rank %u as its peer, whose trace is missing",
					 transfer->peer);
		if (!peer || peer->group != own->group)
			return fault_set(fault, -EINVAL,
					 "has rank %u as its peer, which is not in group '%s'",
					 transfer->peer, name);
		transfer->peer = (uint32_t)(peer - peer->group->members);
	}
	transfer->seat = own->seat;
	return 0;
}
