/* Intrusive circular lists. A zeroed node counts as unlinked; a head needs list_init(). */
#pragma once

#include "base/util.h"

struct list {
	struct list *next, *prev;
};

static inline void list_init(struct list *head)
{
	head->next = head->prev = head;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline bool list_linked(const struct list *node)
{
	return node->next != NULL;
}

/* Links `node` just before `position`; before the head is the end of the list. */
static inline void list_append(struct list *position, struct list *node)
{
	node->next = position;
	node->prev = position->prev;
	position->prev->next = node;
	position->prev = node;
}

static inline void list_remove(struct list *node)
{
	if (!node->next)
		return;
	node->prev->next = node->next;
	node->next->prev = node->prev;
	node->next = node->prev = NULL;
}

#define list_first(head, type, field) \
	(list_empty(head) ? NULL : CONTAINER_OF((head)->next, type, field))

/* NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` are declared here. */
#define list_for_each(item, head, type, field)                                                   \
	for (type * item, *item##_at = (void *)(head)->next;                                     \
	     (void *)item##_at != (head) && (item = CONTAINER_OF(item##_at, type, field), true); \
	     item##_at = (void *)item->field.next)

/* The body may unlink or free `item`, but no other node. */
#define list_for_each_safe(item, head, type, field)                                       \
	for (type * item, *item##_at = (void *)(head)->next;                              \
	     (void *)item##_at != (head) && (item = CONTAINER_OF(item##_at, type, field), \
					    item##_at = (void *)item->field.next, true);)
/* NOLINTEND(bugprone-macro-parentheses) */
