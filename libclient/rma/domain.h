/* A rank's one-sided domain. */
#pragma once

#include <railyard/rma.h>

#include "libclient/comm.h"

struct own_window {
	_Atomic rail_window id; /* zero while it is free; stored last */
	uint64_t *bytes;	/* by rank */
	struct allocation *allocation;
};

struct rail_rma {
	struct rail_comm *comm; /* holds a reference */
	uint32_t process;	/* the generation of the process that made it */
	uint32_t generation;
	rail_dev view;		  /* the host's */
	struct rma_gpu *gpu;	  /* NULL unless it is for one */
	_Atomic bool closed;	  /* the daemon no longer has it */
	_Atomic uint32_t waiters; /* threads that may be looking at the segment */
	uint32_t latest_window_serial;
	_Atomic bool has_had_device_window;
	struct own_window windows[RAIL_MAX_WINDOWS];

	/* With the communicator's lock. */
	struct list in_comm;
	uint32_t arms;
};

int rma_refuse_closed(void);

static inline int rma_check_handle(const struct rail_rma *rma)
{
	if (!rma)
		return error_null("rma");
	if (rma->process != process_generation)
		return error_forked();
	return atomic_load_explicit(&rma->closed, memory_order_relaxed) ? rma_refuse_closed() : 0;
}

/* domain.c */
/* A request for the domain, or with `window` for one of its windows. */
int rma_tell_daemon(struct rail_rma *rma, enum control_kind kind, const struct allocation *memory,
		    rail_window window, uint64_t offset, uint64_t bytes);
void rma_flush_all(struct rail_rma *rma);
/* The communicator is ending. Without its lock. */
void domains_close(struct rail_comm *comm);
/* These two need its lock. */
bool domains_are_flushed(const struct rail_comm *comm);
/* Ends the waits of kernels if the communicator has failed, which a lost daemon cannot do. */
void domains_show_failure(struct rail_comm *comm, uint64_t now_ns);

/* window.c */
void window_forget(struct own_window *window);

/* agree.c: the collective part of creating. `doing` is "create a window" or the like. */
int agree_check_caller(const char *doing);
/* Stores every rank's `words`, in memory that the caller frees. */
int agree_gather(struct rail_comm *comm, const void *own, size_t words, void **all);
/* Returns the failure of the first rank whose `result` is one, or zero. */
int agree_on_result(struct rail_comm *comm, int result, const char *doing);

/* wait.c */
int rma_await(const rail_dev *view, const void *word, uint64_t base, struct rail_wait wait);
/* A collective is posted with the first's result, which is NULL unless the thread has a hook. The
 * second then waits for it, and calls the hook meanwhile. */
rail_request **rma_request(rail_request **request);
int rma_finish(struct rail_comm *comm, int posted, rail_request *const *request);
int rma_refuse(const rail_dev *view, struct rail_wait wait);
/* The area shows an error. Returns the communicator's, once it has been put into words. */
int rma_failure(struct rail_rma *rma);
