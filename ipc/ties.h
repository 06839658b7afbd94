/*
 * A rank's side of dependencies (tie_layout.h): it hands out marks and edges, ties operations as
 * they are posted, and passes a failure on to what waits. Only the daemon starts an operation.
 * A call that takes a member needs that member's lock.
 */
#pragma once

#include <pthread.h>

#include "base/list.h"
#include "ipc/client_page.h"

struct member;
struct operation;

/* One for each client, zeroed but for the first two. Its lock is taken under any other. */
struct tie_book {
	pthread_mutex_t lock;
	struct client_page *page;
	_Atomic uint32_t failures; /* raised after a cause has been set */
	uint64_t last_serial;
	uint32_t marks_used, free_mark; /* lists are counted from one */
	uint32_t edges_used, free_edge;
	struct mark_record {
		uint32_t references; /* its operation until that ends, and each edge */
		uint32_t next_free;
		struct fault *cause;
		_Atomic uint64_t attended_ns; /* when a thread was last blocked in a dependent */
	} marks[MAX_MARKS];
};

/* In an operation. Without a book it is an ordinary one, and the rest means nothing. */
struct operation_tie {
	struct tie_book *book;
	uint32_t chain;		  /* its first edge, or zero */
	uint64_t ticket;	  /* of its mark, or zero */
	struct buffer_ref buffer; /* the poster's, for a message in shared memory */
	struct tie *shown;	  /* once the daemon can see it */
	struct list node;	  /* in the member's, from its posting */
	bool is_held;		  /* a message that the daemon has not started */
	bool is_eager;		  /* and a send that has its credit */
	bool is_blocked;	  /* as of the last watch; it is not timed meanwhile */
};

/* Gives it the book, unless it has it. */
void tie_begin(struct tie_book *book, struct operation *operation);
/* Puts an edge to a pending operation, which has the book, at the front of `chain`. */
int tie_await(struct member *member, struct operation *operation, uint32_t *chain,
	      struct fault *fault);
/* The same for one that has ended with member->failure. */
int tie_await_failed(struct tie_book *book, const struct member *member,
		     const struct operation *operation, uint32_t *chain, struct fault *fault);
/* For a chain that no operation has taken. */
void tie_drop_chain(struct tie_book *book, uint32_t chain);
/* For each operation with a book that has ended, with member->failure if it has failed; and, with
 * no member, for one that will never be posted. */
void tie_end(struct member *member, struct operation *operation);
