/* What a rank can do to the memory and the descriptors that it shares with its daemon. */
#pragma once

#include <railyard/rail.h>

struct vandal;

/* A process has one. `allocation` is from rail_mem_alloc(). */
struct vandal *vandal_of(rail_comm *comm, uint64_t seed, void *allocation, size_t bytes);

/* Each does one small wrong. */
void scribble_bytes(struct vandal *vandal);
void scribble_words(struct vandal *vandal);
void post_garbage(struct vandal *vandal);
void ring_doorbell(struct vandal *vandal);
/* Sends requests, and never reads an answer. */
void flood_control_socket(struct vandal *vandal);
/* These three need the job to have a domain. */
void scribble_on_area(struct vandal *vandal);
void post_wild_entries(struct vandal *vandal);
void send_domain_requests(struct vandal *vandal);
/* Its operations are posted, and never waited for. */
void do_nothing(struct vandal *vandal);
