/*
 * The protocol of client.sock, a SOCK_SEQPACKET socket. The library sends requests. The daemon
 * answers each exactly once, with the request's serial, and sends nothing else. A join is answered
 * when it ends, so answers may overtake each other.
 *
 * Messages only grow at the end: a reader zero-fills what is missing and ignores what is extra.
 */
#pragma once

#include <string.h>

#include "base/address.h"
#include "base/fault.h"
#include "base/text.h"
#include "ipc/domain.h"
#include "ipc/lease_cost.h"

#define CONTROL_VERSION 1
#define CLIENT_SOCKET_NAME "client.sock"
#define STATUS_SOCKET_NAME "status.sock"
#define SYSTEM_RUN_DIR "/run/railyard"

#define CONTROL_MAX_FDS 3
/* A client's joins whose answers it has not read. These must fit the socket's buffer together. */
#define MAX_CLIENT_JOINS 256
#define MEETING_KEY_BYTES 32
#define MEETING_ADDRESSES 4
#define LAUNCH_TEXT_BYTES 256
#define DEFAULT_WEIGHT 100
#define MAX_WEIGHT 10000

/* The daemon that gathers a communicator's members. All zeros means the client's own daemon. */
struct meeting_place {
	uint64_t node; /* its incarnation; zero when only the addresses are known */
	struct address addresses[MEETING_ADDRESSES]; /* alternatives, tried in turn */
};

enum control_kind {
	/* The first request. The answer carries the client page, the doorbell (an eventfd that
	 * wakes the proxy threads) and the lifeline (a pipe that closes when the daemon dies). */
	CONTROL_ATTACH = 1,
	/* The answer carries the segment. */
	CONTROL_JOIN,
	CONTROL_LEAVE,
	/* Carries a memfd of `bytes` that is sealed against shrinking and further seals; yields
	 * `handle`. */
	CONTROL_REGISTER,
	CONTROL_UNREGISTER,
	/* Lets `site` use the client's allocation `handle`. The proxy knows by the answer. */
	CONTROL_EXPOSE,
	/* The answer carries the allocation `handle`, of `bytes`, that member `local` exposed. */
	CONTROL_MAP_MEMORY,
	/* The answer carries the client page of member `local`; -ESRCH if that member has gone. */
	CONTROL_MAP_PAGE,
	/* A control_withdrawal. Gives up the join whose serial is `handle`, which is answered
	 * before this is. If `local` is set, a join that some rank may have been admitted to goes
	 * on instead. */
	CONTROL_WITHDRAW,
	/* In place of an attach, as a connection's only request. The answer is a
	 * control_lease_answer, and comes once the QPs are free. */
	CONTROL_LEASE,
	/* Carries the write end of a new lifeline, when the client page asks for one. It alone has
	 * no answer: the page says whether it was taken. */
	CONTROL_LIFELINE,
	/* These four are a control_domain, and mean what the engine's commands of their names do.
	 */
	CONTROL_OPEN_DOMAIN,
	CONTROL_CLOSE_DOMAIN,
	CONTROL_OPEN_WINDOW,
	CONTROL_CLOSE_WINDOW,
	/* A control_device_memory. Carries the descriptor of a VMM allocation, and then its dma-buf
	 * if the GPU exports one; yields `handle`. It is exposed and unregistered as any other. */
	CONTROL_REGISTER_DEVICE,
};

struct control_attach {
	uint32_t control_version, layout_version;
	uint32_t weight;
	uint32_t is_unnamed; /* `job` is only the name of the program */
	char job[NAME_BYTES];
};

struct control_join {
	struct meeting_place place;
	/* By id, the id's secret. From the environment, zeros: the daemon then derives the key from
	 * the client's uid and `launch`, which names the launcher's job, step and attempt. */
	uint8_t secret[MEETING_KEY_BYTES];
	char launch[LAUNCH_TEXT_BYTES];
	char name[NAME_BYTES]; /* may be empty */
	uint32_t rank, size;
	uint64_t timeout_ns; /* may be NEVER */
	/* A shrink, unless `site` is zero. Only members of that communicator meet, at the daemon of
	 * one of its sites, and `secret` tells their meetings apart. */
	struct {
		uint64_t site;
		uint32_t local;
		uint32_t gathering_site;
		uint64_t roll; /* as in struct application */
	} parent;
};

struct control_lease {
	uint32_t control_version;
	uint32_t model; /* enum lease_model */
	struct lease_shape shape;
	uint32_t is_dry_run;
	char nic[NAME_BYTES]; /* empty leaves the choice to the daemon */
	char job[NAME_BYTES];
};

/* The fields that the other requests, and the answers, use as each needs. */
struct control_object {
	uint64_t site; /* the key of the site that a join made this client a member of */
	uint64_t bytes;
	uint32_t local; /* a member's index in the site; a client may be several members */
	uint32_t handle;
};

struct control_withdrawal {
	struct control_object object;
	struct fault cause; /* what the other ranks are told; code zero blames this one */
};

#define PASSED_ON_LEAD "the join was given up: "

/* Whether a join failed for a withdrawal's cause, whose ranks are those of another communicator. */
static inline bool fault_is_passed_on(const struct fault *fault)
{
	return !strncmp(fault->text, PASSED_ON_LEAD, strlen(PASSED_ON_LEAD));
}

struct control_domain {
	struct control_object object;
	struct domain_spec spec;
};

struct control_device_memory {
	struct control_object object; /* `bytes` */
	uint8_t gpu[16];	      /* its UUID */
};

struct control_request {
	uint32_t kind;
	uint32_t serial;
	union {
		struct control_attach attach;
		struct control_join join;
		struct control_lease lease;
		struct control_object object;
		struct control_withdrawal withdrawal;
		struct control_domain domain;
		struct control_device_memory device_memory;
	};
};

struct control_answer {
	uint32_t serial;
	uint32_t reserved;
	struct fault fault;
	struct control_object object; /* a join sets `site`, `local` and the segment's `bytes` */
	struct meeting_place place;   /* an attach sets this, for the ids that the client creates */
};

struct control_lease_answer {
	uint32_t serial;
	uint32_t reserved;
	struct fault fault;
	struct lease_grant grant;
};

/* Descriptors that travel with a message. */
struct control_fds {
	uint32_t count;
	int fds[CONTROL_MAX_FDS];
};

/* Neither call blocks or raises SIGPIPE. `fds` may be NULL when sending. */
int control_send(int socket, const void *message, size_t bytes, const struct control_fds *fds);
/* Returns the message's length, zero at the end of the stream, or -EAGAIN. On -EMFILE the message
 * has been read but its descriptors are lost. */
int control_receive(int socket, void *message, size_t bytes, struct control_fds *fds);
void control_fds_close(struct control_fds *fds);

/* A blocking socket connected to DIR/NAME, or a negative errno. DIR may be of any length. */
int control_connect(const char *dir, const char *name, int type);
/* A new memfd of `bytes`, sealed against shrinking, growing and further seals. */
int sealed_memfd_create(const char *name, uint64_t bytes);
