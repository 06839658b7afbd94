#include "ipc/tie_book.h"

#include <stdlib.h>
#include <string.h>

#define BECAUSE ", which failed: "
#define SERIALS (EDGE_IS_ORDER / MAX_MARKS - 1)

static struct fault unrecorded = { -ENOMEM, "there was no memory to record why" };

static struct mark_record *record_of(struct tie_book *book, uint64_t ticket)
{
	return &book->marks[ticket % MAX_MARKS];
}

int book_take_mark(struct tie_book *book, uint64_t *ticket, struct fault *fault)
{
	uint32_t number = 0;

	pthread_mutex_lock(&book->lock);
	if (book->free_mark) {
		number = book->free_mark;
		book->free_mark = book->marks[number - 1].next_free;
	} else if (book->marks_used < MAX_MARKS) {
		number = ++book->marks_used;
	}
	if (number) {
		book->last_serial = book->last_serial % SERIALS + 1;
		*ticket = book->last_serial * MAX_MARKS + number - 1;
		book->marks[number - 1] = (struct mark_record){ .references = 1 };
		atomic_store(&mark_of(&book->page->marks, *ticket)->ticket, *ticket);
	}
	pthread_mutex_unlock(&book->lock);
	return number ? 0
		      : fault_set(fault, FAULT_LIMIT,
				  "a client's operations may wait on %d others at once; wait for "
				  "some of them first",
				  MAX_MARKS);
}

static void unref(struct tie_book *book, uint64_t ticket)
{
	struct mark_record *record = record_of(book, ticket);

	if (--record->references)
		return;
	if (record->cause != &unrecorded)
		free(record->cause);
	record->next_free = book->free_mark;
	book->free_mark = (uint32_t)(ticket % MAX_MARKS) + 1;
}

void book_drop_mark(struct tie_book *book, uint64_t ticket)
{
	pthread_mutex_lock(&book->lock);
	unref(book, ticket);
	pthread_mutex_unlock(&book->lock);
}

void book_fail_mark(struct tie_book *book, uint64_t ticket, const struct fault *cause)
{
	struct fault *copy = malloc(sizeof(*copy));

	if (copy)
		*copy = *cause;
	pthread_mutex_lock(&book->lock);
	record_of(book, ticket)->cause = copy ? copy : &unrecorded;
	pthread_mutex_unlock(&book->lock);
	atomic_fetch_add(&book->failures, 1);
	client_page_ring(book->page);
}

int book_add_edge(struct tie_book *book, uint64_t target, uint32_t *chain, struct fault *fault)
{
	struct mark_board *board = &book->page->marks;
	uint32_t number = 0;

	pthread_mutex_lock(&book->lock);
	if (book->free_edge) {
		number = book->free_edge;
		book->free_edge = edge_next(atomic_load(edge_at(board, number)));
	} else if (book->edges_used < MAX_EDGES) {
		number = ++book->edges_used;
	}
	if (number) {
		atomic_store(edge_at(board, number), target << 16 | *chain);
		record_of(book, target)->references += !(target & EDGE_IS_ORDER);
		*chain = number;
	}
	pthread_mutex_unlock(&book->lock);
	return number ? 0
		      : fault_set(fault, FAULT_LIMIT,
				  "a client's pending operations may have %d dependencies in all; "
				  "wait for some of them first",
				  MAX_EDGES);
}

void tie_drop_chain(struct tie_book *book, uint32_t chain)
{
	pthread_mutex_lock(&book->lock);
	while (chain) {
		uint64_t edge =
			atomic_exchange(edge_at(&book->page->marks, chain), book->free_edge);

		if (!(edge_target(edge) & EDGE_IS_ORDER))
			unref(book, edge_target(edge));
		book->free_edge = chain;
		chain = edge_next(edge);
	}
	pthread_mutex_unlock(&book->lock);
}

uint64_t book_find_failure(struct tie_book *book, uint32_t chain, struct fault *cause)
{
	uint64_t found = 0;

	pthread_mutex_lock(&book->lock);
	for_each_edge(edge, book, chain) {
		uint64_t ticket = edge_target(edge);

		/* The daemon may have seen it end well before its communicator failed. */
		if (ticket & EDGE_IS_ORDER || !record_of(book, ticket)->cause ||
		    !atomic_load(&mark_of(&book->page->marks, ticket)->ticket))
			continue;
		found = ticket;
		*cause = *record_of(book, ticket)->cause;
	}
	pthread_mutex_unlock(&book->lock);
	return found;
}

void book_append_cause(struct tie_book *book, uint64_t ticket, const struct fault *cause,
		       uint32_t rank, struct fault *fault)
{
	/* However long the chain, the text has room for its first failure. */
	const char *root = strstr(cause->text, BECAUSE);

	fault_append(fault, " was to start on rank %u after %s" BECAUSE "%s", rank,
		     mark_of(&book->page->marks, ticket)->label,
		     root ? root + strlen(BECAUSE) : cause->text);
}
