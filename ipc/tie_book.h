/* A client's marks and edges. A call takes the book's lock unless it says otherwise. */
#pragma once

#include "ipc/ties.h"

/* The new mark has one reference. */
int book_take_mark(struct tie_book *book, uint64_t *ticket, struct fault *fault);
void book_drop_mark(struct tie_book *book, uint64_t ticket);
/* The mark then stays set. */
void book_fail_mark(struct tie_book *book, uint64_t ticket, const struct fault *cause);
/* Puts an edge to a ticket, or to an earlier message, at the front of a chain. */
int book_add_edge(struct tie_book *book, uint64_t target, uint32_t *chain, struct fault *fault);
/* The ticket of a mark in the chain that has failed, with its cause; or zero. */
uint64_t book_find_failure(struct tie_book *book, uint32_t chain, struct fault *cause);
/* Completes a fault that so far names the operation which waited for that mark. Takes no lock. */
void book_append_cause(struct tie_book *book, uint64_t ticket, const struct fault *cause,
		       uint32_t rank, struct fault *fault);

/* NOLINTBEGIN(bugprone-macro-parentheses): `edge` is declared here. */
#define for_each_edge(edge, book, chain) \
	for (uint64_t edge = (chain);    \
	     edge_next(edge) &&          \
	     (edge = atomic_load(edge_at(&(book)->page->marks, edge_next(edge))), true);)
/* NOLINTEND(bugprone-macro-parentheses) */
