/* Whose something is, and who may see it. Plain data, which outlives the tenant. */
#pragma once

#include "base/text.h"
#include "proxy/archive.h"

struct client;
struct daemon;

#define NO_UID UINT32_MAX /* no user has it */

struct owner {
	uint32_t uid;
	char tenant[NAME_BYTES];
	char job[NAME_BYTES];
};

/* Someone on status.sock. It travels to other daemons, so its flags are bytes of any value. */
struct viewer {
	uint32_t uid;
	uint8_t is_operator;	 /* sees every job, and may change settings */
	char tenant[NAME_BYTES]; /* empty if it is in doubt */
	uint8_t sees_own_uid;	 /* in any tenant, as a user does who logs in beside a Slurm job */
};

struct owner owner_of_client(const struct client *client);
void owner_keep(struct owner *owner, struct archive archive);
int viewer_of_socket(struct daemon *daemon, int fd, struct viewer *viewer);
bool viewer_may_see_owner(const struct viewer *viewer, const struct owner *owner);
