/*
 * Clients of the nodes: production members, driven from the fuzzer's thread without librail, which
 * would block. Once an edit has been made anything may fail, and a call then does nothing.
 */
#pragma once

#include "gpu/memory.h"
#include "ipc/lane.h"
#include "tests/fuzz/edits.h"
#include "tests/fuzz/hardware.h"
#include "tests/fuzz/nodes.h"
#include "tests/fuzz/target.h"

#define MOST_RANKS 8
#define MOST_OPERATIONS 32
#define RANK_TIMEOUT_NS (600 * NS_PER_MS)
#define BUFFER_BYTES MIB

/* What holds unless an edit has been made. */
#define EXPECT(condition) REQUIRE((condition) || edits_were_made())

struct memory {
	char *base;
	uint64_t bytes;
	uint32_t handle;
};

struct rank {
	struct member member;
	uint32_t node;
	int socket, doorbell, lifeline;
	uint32_t serial;
	struct client_page *page;
	struct meeting_place place;

	struct control_object joined;
	void *segment;
	bool is_member;
	bool is_frozen; /* it makes no more use of its segment */

	struct memory buffer;
	struct memory shared; /* the same, or on_gpu where there are GPUs */
	struct gpu_memory on_gpu;
	struct memory area; /* for a domain or a graph */
	rail_dev dev;
	struct lane lane;
	struct tie_book *book;
	struct operation operations[MOST_OPERATIONS];
	uint32_t posted, pending, failed;
};

extern struct rank ranks[MOST_RANKS];
extern uint32_t rank_count;

/* How a target takes part. Either may be NULL. */
extern struct rank_hooks {
	void (*send)(int socket, const struct control_request *request,
		     const struct control_fds *fds);
	void (*pausing)(void); /* the ranks have run, and the daemons are about to */
} rank_hooks;

/* Connected, but not attached. */
struct rank *rank_new(uint32_t node);
void rank_attach(struct rank *rank);
void rank_close(struct rank *rank);
void ranks_free(void);

void rank_send(struct rank *rank, struct control_request *request, int fd);
/* The answer to the last request. `fds` may be NULL. */
int rank_receive(struct rank *rank, struct control_answer *answer, struct control_fds *fds);
/* For a request that is about the rank's membership. */
int rank_call(struct rank *rank, enum control_kind kind, struct control_domain about);

/* Attaches a rank on each node that a digit names, and joins them, with a buffer each. */
struct rank *job_start(const char *placement, const char *name);
void rank_allocate(struct rank *rank, struct memory *memory, uint64_t bytes);

static inline bool rank_runs(const struct rank *rank)
{
	return rank->is_member && !rank->is_frozen;
}

/* An operation of 32-bit words, in the two halves of the rank's buffer. It is yet to be posted. */
struct operation *rank_prepare(struct rank *rank, enum operation_kind kind, uint64_t count,
			       enum buffer_access access);
void rank_post(struct rank *rank, struct operation *operation);
/* Runs ranks and daemons for so long, or until nothing is pending. */
void ranks_run_for(uint64_t duration_ns);
void ranks_finish(void);
