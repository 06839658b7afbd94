/* What the files of the handover share. */
#pragma once

#include <limits.h>

#include "daemon/daemon.h"
#include "daemon/handover/handover.h"

/* For a successor to start, libfabric and all. Less than link.timeout's default. */
#define HANDOVER_PATIENCE_NS (20 * NS_PER_S)

#define PARCEL_VARIABLE "RAIL_HANDOVER_FD"
/* Beside that, "FD NAME" of the predecessor's program, for a successor that cannot read the cover.
 */
#define PREDECESSOR_VARIABLE "RAIL_HANDOVER_FROM"
#define CHECK_VARIABLE "RAIL_HANDOVER_CHECK"
/* Beside that, if the parcel would have device memory. */
#define GPUS_VARIABLE "RAIL_HANDOVER_GPUS"
#define REFUSAL_VARIABLE "RAIL_HANDOVER_REFUSED"
#define ACCEPTANCE "raild would take over\n"

/* Kept ahead of the daemon's own state. Every release must be able to read it. */
struct cover {
	char program[PATH_MAX];
	int program_fd; /* the predecessor itself, whatever has become of that path */
	int requester;	/* the socket that waits to hear how it went, or -1 */
	uint64_t paused_ns;
};

/* The run of a would-be successor that asks if it would take over. */
struct audition {
	struct status_request *request; /* NULL unless an upgrade is under way */
	char program[PATH_MAX];
	pid_t pid;
	struct watch output;
	struct timer deadline;
	char said[FAULT_TEXT_BYTES];
	size_t said_bytes;
	bool has_passed;
};

struct handover {
	struct daemon *daemon;
	char program[PATH_MAX];
	struct audition audition;

	/* Until it has been accepted. */
	int parcel;
	struct archive_file file;
	struct archive root;
	struct cover cover;
	struct fault refusal; /* a successor's, which has brought this program back */
};

/* contents.c */
void cover_keep(struct cover *cover, struct archive root);
/* Parks the proxies and returns a parcel; or an error, with the daemon running as before. */
int contents_pack(struct daemon *daemon, int requester, struct fault *fault);
/* Undoes a contents_pack() that succeeded. */
void contents_take_back(struct daemon *daemon, int parcel);

/* Replaces the process by `program`, or by `program_fd` under that name. Returns only an error. */
int exec_with_parcel(const struct config *config, const char *program, int program_fd, int parcel);

/* upgrade.c */
void audition_cancel(struct audition *audition);
