/*
 * Works out who is in which group. A list in any file holds for all the ranks that it names, and
 * one name may stand for several groups that have no rank in common, as after a split.
 * A fault's text here is what follows the name of the node at fault.
 */
#pragma once

#include "tools/chakra/node.h"
#include "tools/replay/traces.h"

#define SEATING_MOST_NAMES 65536
#define SEATING_MOST_SEATS (1u << 22) /* the sizes of all groups together */

struct seating *seating_new(uint32_t ranks);
void seating_free(struct seating *seating);

/* The index of a group's name, which may be NULL for all ranks. */
int seating_name(struct seating *seating, const char *name, struct fault *fault);
int seating_define(struct seating *seating, const struct chakra_group *group, struct fault *fault);
/* Gives the programs a seat in each group that is used. One that no file lists is taken to be the
 * ranks that use it. */
int seating_finish(struct seating *seating, struct traces *traces, struct fault *fault);
/* Turns the transfer's name into its seat, and its peer into a rank of the group. */
int seating_place(const struct seating *seating, uint32_t rank, struct transfer *transfer,
		  struct fault *fault);
