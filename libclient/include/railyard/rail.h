/*
 * librail: sends, receives and collectives through the node's Railyard daemon.
 *
 *	rail_attach(NULL, &client);
 *	rail_comm_join_env(client, NULL, &comm);
 *	rail_mem_alloc(client, bytes, RAIL_MEM_HOST, &grads);
 *	rail_allreduce(comm, grads, grads, count, RAIL_BF16, RAIL_AVG, NULL, &request);
 *	compute();
 *	if (rail_wait(request) < 0)
 *		fprintf(stderr, "%s\n", rail_last_error());
 *
 * Results. A call returns zero (or a count) on success and a negative errno on failure, and then
 * rail_last_error() says what happened. Outputs are set only on success. The library never prints
 * and never exits.
 *
 * Threads. Any thread may make any call. A request is waited for by one thread at a time, and an
 * object is not used after the call that destroys it has begun.
 *
 * Fork. A child inherits no handle: calls on them fail with RAIL_ERR_FORKED, and memory from
 * rail_mem_alloc() is not mapped in it. The child may attach anew. The parent is unaffected.
 *
 * Options. Every options argument may be NULL. Otherwise set its size, as in
 * `rail_options o = { .size = sizeof(o) }`; a zero field takes its default.
 */
#ifndef RAILYARD_RAIL_H
#define RAILYARD_RAIL_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RAIL_API __attribute__((visibility("default")))

/* Errors with a meaning of their own. Others are the system's (-ENOMEM, -EMFILE, ...). */
#define RAIL_ERR_ARGUMENT (-EINVAL) /* a bad argument; nothing was posted */
#define RAIL_ERR_LIMIT (-EDQUOT)    /* past a budget or a stated limit; nothing was posted */
#define RAIL_ERR_FORKED (-ECHILD)   /* the handle belongs to the parent process */
#define RAIL_ERR_NO_GPU (-ENODEV)   /* no CUDA in this build, this process or the daemon */
/* These fail the communicator: its pending and later operations return the same error. */
#define RAIL_ERR_MISMATCH (-EBADMSG)	  /* ranks disagree about an operation's arguments */
#define RAIL_ERR_RANK_DEAD (-EOWNERDEAD)  /* a rank that is needed died or left */
#define RAIL_ERR_TIMEOUT (-ETIMEDOUT)	  /* a live rank is absent, or stopped mid-operation */
#define RAIL_ERR_LINK (-ENOLINK)	  /* another node cannot be reached */
#define RAIL_ERR_DAEMON_LOST (-EHOSTDOWN) /* a daemon, here or on another node, is gone */
#define RAIL_ERR_ABORTED (-ECANCELED)	  /* a rank called rail_comm_abort() */
#define RAIL_ERR_GPU (-ENOTRECOVERABLE)	  /* CUDA faulted, in a rank or in a daemon */

#define RAIL_MAX_RANKS 16384
/* A send of at most this many bytes completes without waiting for its receive, if the sender has
 * credit: on each communicator, 1,024 unreceived messages that fit an arena of 1 MiB in whole KiB.
 * Credit returns when a message is received; from another node, a moment later. */
#define RAIL_EAGER_BYTES 32768
/* Sends, and receives, that one rank may have pending on one communicator. */
#define RAIL_MAX_MESSAGES 1024
/* Joins, splits and shrinks that one client may have under way. */
#define RAIL_MAX_JOINS 256
/* Of one client's pending operations: those that others wait on, and the pairs of such a wait. */
#define RAIL_MAX_AWAITED 2048
#define RAIL_MAX_DEPENDENCIES 16384

typedef struct rail_client rail_client;
typedef struct rail_comm rail_comm;
typedef struct rail_join rail_join;
typedef struct rail_request rail_request;

/* Element types, numbered as NCCL's. */
typedef enum rail_type {
	RAIL_I8,
	RAIL_U8,
	RAIL_I32,
	RAIL_U32,
	RAIL_I64,
	RAIL_U64,
	RAIL_F16,
	RAIL_F32,
	RAIL_F64,
	RAIL_BF16,
	RAIL_F8E4M3, /* no infinity; results saturate at 448 */
	RAIL_F8E5M2, /* finite results saturate at 57344 */
} rail_type;

/*
 * Every rank gets the same bits, in every run. 8- and 16-bit floats accumulate in fp32 and are
 * rounded only where they leave a node. Integer sums and products wrap.
 */
typedef enum rail_op {
	RAIL_SUM,
	RAIL_PROD,
	RAIL_MAX, /* NaN wins, as in RAIL_MIN */
	RAIL_MIN,
	RAIL_AVG,	 /* never overflows on the way; integers truncate toward zero */
	RAIL_PREMUL_SUM, /* each rank's input times its own rail_options.scalar, summed */
	RAIL_AND,	 /* these three are bitwise, for integer types */
	RAIL_OR,
	RAIL_XOR,
} rail_op;

/* The calling thread's latest failure, as one line of text. Valid until its next failure. */
RAIL_API const char *rail_last_error(void);
RAIL_API const char *rail_version(void);
/* Bytes in one element, or zero for an unknown type. */
RAIL_API size_t rail_type_size(rail_type type);

/* ---- Clients ---- */

typedef struct rail_attach_options {
	size_t size;
	/* The daemon's directory. Default: $RAIL_DIR, then /run/railyard, and if that does not
	 * exist a per-user daemon, which is started on demand. */
	const char *dir;
	const char *job; /* a name for status; default $RAIL_JOB, then the program's name */
	uint32_t weight; /* 1 to 10000, among this user's jobs; default $RAIL_WEIGHT, then 100 */
} rail_attach_options;

RAIL_API int rail_attach(const rail_attach_options *options, rail_client **client);
/* Ends the client's communicators, failing what is pending on them, and frees its memory. */
RAIL_API int rail_detach(rail_client *client);
/* Zero, or why the client is of no more use: its daemon is lost, or this is a child of fork. */
RAIL_API int rail_client_check(rail_client *client);

/*
 * An eventfd for event loops, owned by the client. It becomes readable when a request of this
 * client ends. Read 8 bytes from it, then call rail_test() on the requests that are pending.
 */
RAIL_API int rail_client_fd(rail_client *client);

/* ---- Memory ---- */

typedef enum rail_mem_kind {
	RAIL_MEM_HOST,
	RAIL_MEM_DEVICE, /* on the calling thread's current CUDA device, or else on device 0 */
} rail_mem_kind;

/*
 * Operations take any pointer. Memory from here is zeroed, page-aligned (on huge pages where
 * the kernel has them) and moves without a copy, unless it is so short that a copy is faster; other
 * memory goes through a bounded staging area. A client may hold 4096 allocations. Ranks on this
 * node can map the whole of an allocation once their communicator has used it.
 */
RAIL_API int rail_mem_alloc(rail_client *client, size_t bytes, rail_mem_kind kind, void **memory);
/* As RAIL_MEM_DEVICE, on the CUDA device of that ordinal. */
RAIL_API int rail_mem_alloc_on_device(rail_client *client, size_t bytes, int device, void **memory);
/* Fails with -EBUSY while a pending operation or a window uses the memory. NULL is ignored. For
 * device memory it then waits for the GPU's work, as cudaFree() does; what a graph uses stays until
 * it goes. */
RAIL_API int rail_mem_free(rail_client *client, void *memory);

/* ---- Communicators ---- */

/* Names one communicator and the daemon that gathers it. Whoever holds it can join. */
typedef struct rail_id {
	unsigned char bytes[128];
} rail_id;

#define RAIL_NO_TIMEOUT UINT64_MAX
#define RAIL_NO_COLOR (-1)

/* Reduce as a left fold in rank order, narrowed once, so that the result depends on neither
 * message size nor placement. For one operation or a communicator; RAIL_EXACT=1 sets it too. */
#define RAIL_EXACT 1u
/* A receive accepts a message with fewer elements than it has room for. */
#define RAIL_ALLOW_SHORT 2u
/* The operation is work on rail_options.stream. See "Streams" below. */
#define RAIL_ON_STREAM 4u
/* rail_options.scalar is in device memory, and is read when the stream reaches the operation. */
#define RAIL_SCALAR_ON_DEVICE 8u
/* With RAIL_ON_STREAM, and on every rank or none: a large all-reduce, reduce or broadcast may run
 * in slices between nodes too, which bounds its staging. On one node it always does. */
#define RAIL_IN_SLICES 16u
/* Others will wait on this operation, so the daemon is to finish it. See "Dependencies" below. */
#define RAIL_AWAITED 32u

typedef struct rail_comm_options {
	size_t size;
	const char *name; /* for errors and status, up to 63 bytes; rank 0's is used */
	/* How long the join may take, and an operation go without progress. Default: $RAIL_TIMEOUT
	 * (seconds), then 10 minutes; a split or a shrink inherits its parent's. */
	uint64_t timeout_ns;
	uint32_t flags; /* RAIL_EXACT */
} rail_comm_options;

/* One rank creates the id and hands it to the others by any means. */
RAIL_API int rail_id_create(rail_client *client, rail_id *id);
/* Returns once all `size` ranks have joined. */
RAIL_API int rail_comm_join(rail_client *client, const rail_id *id, int rank, int size,
			    const rail_comm_options *options, rail_comm **comm);
/* Takes rank, size and meeting place from railctl run, torchrun, Slurm or mpirun. */
RAIL_API int rail_comm_join_env(rail_client *client, const rail_comm_options *options,
				rail_comm **comm);
/* Collective. Ranks of one color form a communicator, ordered by key and then by rank.
 * RAIL_NO_COLOR yields NULL. */
RAIL_API int rail_comm_split(rail_comm *comm, int color, int key, const rail_comm_options *options,
			     rail_comm **child);

/* A shrink also leaves out the ranks that have gone, and the survivors agree on who those are. */
#define RAIL_SHRINK_GONE 1u

/*
 * Forms a communicator of the ranks that are not among the `count` excluded, in the same order.
 * They all call it, with the same list (in any order) and flags; the excluded take no part. The
 * parent may have failed, and is left as it is: destroy it afterwards. The child has its name by
 * default.
 *
 * With RAIL_SHRINK_GONE, ranks that die meanwhile are left out too. It refuses if ranks that left
 * or cannot be reached outnumber the survivors, or tie and hold the lowest rank, since those may be
 * going on by themselves; list them to overrule that. Errors name ranks as the parent does.
 */
RAIL_API int rail_comm_shrink(rail_comm *comm, const int *excluded, int count, uint32_t flags,
			      const rail_comm_options *options, rail_comm **child);
/* For a communicator that a shrink made: what its rank `rank` was in the parent. */
RAIL_API int rail_comm_parent_rank(const rail_comm *comm, int rank);
/* How many ranks are known here to have died, left, lost their daemon or become unreachable. Stores
 * the lowest `capacity` of them. Works after a failure; other ranks may know more, for a moment. */
RAIL_API int rail_comm_gone(rail_comm *comm, int *ranks, int capacity);

/*
 * A join, split or shrink in two parts, for a thread that must not block or that joins as several
 * ranks. A join advances by itself; the others only within rail_join_wait_for(), so poll several in
 * turn. A client ends them all before it detaches.
 */
RAIL_API int rail_comm_join_begin(rail_client *client, const rail_id *id, int rank, int size,
				  const rail_comm_options *options, rail_join **join);
RAIL_API int rail_comm_split_begin(rail_comm *comm, int color, int key,
				   const rail_comm_options *options, rail_join **join);
RAIL_API int rail_comm_shrink_begin(rail_comm *comm, const int *excluded, int count, uint32_t flags,
				    const rail_comm_options *options, rail_join **join);
/* Waits up to `timeout_ns`, which may be zero: 1 with `comm` set, 0 while pending, negative when
 * failed. Any result but 0 frees the join. */
RAIL_API int rail_join_wait_for(rail_join *join, uint64_t timeout_ns, rail_comm **comm);
/* Frees the join. The other ranks' joins fail, or else the communicator that they have got; a split
 * that has not heard from every rank aborts its parent. In a shrink the others wait
 * on, until this rank tries again or leaves the parent. */
RAIL_API int rail_join_cancel(rail_join *join);

/* Fails the communicator on every rank and wakes its waiters. Needs no peer. Destroy it after. */
RAIL_API int rail_comm_abort(rail_comm *comm);
/* Waits up to `timeout_ns` for this rank's pending operations, those queued on streams included:
 * 1 when there are none, 0 otherwise, negative when the communicator has failed. */
RAIL_API int rail_comm_drain(rail_comm *comm, uint64_t timeout_ns);
/* Waits for this rank's pending operations, then leaves; other ranks need not call it at the same
 * time. Succeeds on a failed communicator. Requests not yet collected stay valid. */
RAIL_API int rail_comm_destroy(rail_comm *comm);
/* Leaves at once. If operations are pending they end with RAIL_ERR_ABORTED, and the other ranks see
 * a death: what this rank had completed still reaches them, and the rest fails. It is an abort if
 * one of those operations exposes memory from rail_mem_alloc(). */
RAIL_API int rail_comm_abandon(rail_comm *comm);
/* Zero, or the error that has failed the communicator or will: a rank's death shows here at once.
 */
RAIL_API int rail_comm_check(rail_comm *comm);
RAIL_API int rail_comm_set_timeout(rail_comm *comm, uint64_t timeout_ns);
RAIL_API int rail_comm_rank(const rail_comm *comm);
RAIL_API int rail_comm_size(const rail_comm *comm);

/* ---- Operations ----
 *
 * With a NULL `request` a call blocks. Otherwise it returns at once, and the operation advances
 * with no further call; its buffers belong to it until the request has been collected. Arrays of
 * counts and offsets are copied by the call. Counts and offsets are in elements, and a buffer
 * spans at most 1 TiB.
 *
 * A communicator's collectives run one at a time, in the order posted. Messages between two
 * ranks match in order within a tag. Nothing else is ordered: work may be posted on several
 * communicators in any order.
 *
 * Ranks must agree on kind, type, reduction, root, exact mode and count. This is always checked.
 *
 * Streams. With RAIL_ON_STREAM an operation starts when its stream reaches it, and the stream goes
 * on when it has ended. The call returns at once even with a NULL request, and may be captured in a
 * CUDA graph if the request is NULL. A failure releases the stream, leaves the output undefined,
 * and shows in rail_comm_check(). Device memory from rail_mem_alloc() moves without a copy; any
 * other is staged on the stream. Without the flag, an operation on device memory is ordered on the
 * default stream, and blocks or yields a request as usual. docs/gpu.md has the rest.
 *
 * Dependencies. An operation starts once the requests in rail_options.after have ended, on whatever
 * communicators of its client, on the host or on a stream. Until then it touches no buffer and its
 * timeout does not run, but it keeps its place among the collectives, or within its tag. If one of
 * those requests fails, so does this operation's communicator, with that cause. Off streams, on
 * rail_mem_alloc() memory, a chain needs no thread of the rank for up to 8 collectives on a
 * communicator; give its first operation RAIL_AWAITED, or a small one is left to the helper thread.
 */

/* Such a receive fails once every other rank has gone. */
#define RAIL_ANY_SOURCE (-1)

typedef struct rail_received {
	int source;
	uint64_t count;
} rail_received;

typedef struct rail_options {
	size_t size;
	uint32_t flags;		 /* RAIL_EXACT, RAIL_ALLOW_SHORT, RAIL_ON_STREAM, ... */
	const void *scalar;	 /* RAIL_PREMUL_SUM: one element of the operation's type; copied */
	rail_received *received; /* receives: filled in on success; must outlive the request */
	/* With a request: first work and wait as a blocking call does, for up to this long. It
	 * spares a hand-over to other threads when the caller will wait anyway, but in slices. */
	uint64_t wait_ns;
	/* In place of the communicator's. A collective's covers those that are ahead of it too. */
	uint64_t timeout_ns;
	void *stream; /* with RAIL_ON_STREAM: a cudaStream_t or CUstream; NULL is the default stream
		       */
	/* Requests, or groups', that must end first. NULL entries are skipped. They stay the
	 * caller's to collect, at any time after this call. They may be on streams. So may this,
	 * unless it is being captured: its stream then waits, and the library lets it go on. */
	rail_request *const *after;
	size_t after_count;
} rail_options;

RAIL_API int rail_send(rail_comm *comm, const void *data, uint64_t count, rail_type type, int peer,
		       uint64_t tag, const rail_options *options, rail_request **request);
RAIL_API int rail_recv(rail_comm *comm, void *data, uint64_t count, rail_type type, int peer,
		       uint64_t tag, const rail_options *options, rail_request **request);

/* In place: send == recv. A buffer that a rank does not use (off the root) may be NULL. */
RAIL_API int rail_allreduce(rail_comm *comm, const void *send, void *recv, uint64_t count,
			    rail_type type, rail_op op, const rail_options *options,
			    rail_request **request);
RAIL_API int rail_reduce(rail_comm *comm, const void *send, void *recv, uint64_t count,
			 rail_type type, rail_op op, int root, const rail_options *options,
			 rail_request **request);
RAIL_API int rail_broadcast(rail_comm *comm, const void *send, void *recv, uint64_t count,
			    rail_type type, int root, const rail_options *options,
			    rail_request **request);

/* `count` is one rank's block. In place: the small buffer is this rank's block of the large. */
RAIL_API int rail_allgather(rail_comm *comm, const void *send, void *recv, uint64_t count,
			    rail_type type, const rail_options *options, rail_request **request);
RAIL_API int rail_reduce_scatter(rail_comm *comm, const void *send, void *recv, uint64_t count,
				 rail_type type, rail_op op, const rail_options *options,
				 rail_request **request);
RAIL_API int rail_gather(rail_comm *comm, const void *send, void *recv, uint64_t count,
			 rail_type type, int root, const rail_options *options,
			 rail_request **request);
RAIL_API int rail_scatter(rail_comm *comm, const void *send, void *recv, uint64_t count,
			  rail_type type, int root, const rail_options *options,
			  rail_request **request);
/* In place: send == recv. */
RAIL_API int rail_alltoall(rail_comm *comm, const void *send, void *recv, uint64_t count,
			   rail_type type, const rail_options *options, rail_request **request);

/* Rank r gives counts[r] elements, which land at offsets[r]. NULL offsets pack the blocks. */
RAIL_API int rail_allgatherv(rail_comm *comm, const void *send, void *recv, const uint64_t *counts,
			     const uint64_t *offsets, rail_type type, const rail_options *options,
			     rail_request **request);
/* In place: send == recv, with the same counts and offsets on both sides. */
RAIL_API int rail_alltoallv(rail_comm *comm, const void *send, const uint64_t *send_counts,
			    const uint64_t *send_offsets, void *recv, const uint64_t *recv_counts,
			    const uint64_t *recv_offsets, rail_type type,
			    const rail_options *options, rail_request **request);

RAIL_API int rail_barrier(rail_comm *comm, const rail_options *options, rail_request **request);

/*
 * Between these two calls, this thread's operations (with a NULL request, on any communicators)
 * are collected. The outermost end posts them together and blocks or yields one request for all.
 * Any group of sends and receives completes, whatever its order. If a call in the group was
 * refused, the end posts nothing and returns that error.
 */
RAIL_API int rail_group_begin(void);
RAIL_API int rail_group_end(rail_request **request);

/* ---- Requests ----
 *
 * A call that reports a request's end, success or failure, collects it: the handle is gone and
 * nothing touches its buffers any more. The one exception is a failure whose text says that a
 * stopped rank or daemon still holds the buffer; free such memory rather than reuse it.
 */

RAIL_API int rail_wait(rail_request *request);
/* 1 when done, 0 while pending, negative when failed. Does a bounded share of the work. */
RAIL_API int rail_test(rail_request *request);
/* As rail_test(), but waits up to `timeout_ns`. Running out of time fails nothing. */
RAIL_API int rail_wait_for(rail_request *request, uint64_t timeout_ns);
/* Replaces a pending request's rail_options.timeout_ns, counting from now. */
RAIL_API int rail_request_set_timeout(rail_request *request, uint64_t timeout_ns);
/* Waits for one request, sets its entry to NULL and `index` to its position, and returns its
 * result. NULL entries are skipped; one at least must be pending. */
RAIL_API int rail_wait_any(rail_request **requests, size_t count, size_t *index);

#ifdef __cplusplus
}
#endif

#endif
