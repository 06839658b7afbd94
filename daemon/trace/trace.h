/*
 * `railctl trace`. A *tap* switches on a job's rings on one node and drains them. A *session*, on
 * the node that was asked, pulls from its own tap and, through *relays*, from those of the job's
 * other nodes, no faster than its reader reads. No proxy thread takes part, and nothing outlasts an
 * upgrade. Control thread.
 */
#pragma once

#include "base/fault.h"
#include "base/list.h"
#include "daemon/node_card.h"

struct daemon;
struct member_record;
struct site_record;
struct status_request;

struct traces {
	struct list sessions, relays, taps;
};

void traces_init(struct daemon *daemon);
/* Ends every trace with what there is. More may begin afterwards. */
void traces_end(struct daemon *daemon);

/* `line` is a JSON object: `job`, and perhaps `uid` and `tenant`. */
void trace_serve(struct daemon *daemon, struct status_request *request, const char *line);
/* A PEER_TRACE message. Returns -EPROTO if it makes no sense. */
int trace_take_message(struct daemon *daemon, const struct node_card *from, const void *data,
		       size_t bytes);
void trace_peer_lost(struct daemon *daemon, uint64_t node, const struct fault *fault);

/* Before the member learns of its segment. */
void trace_member_admitted(struct member_record *member);
/* Before the site is freed. */
void trace_site_released(const struct site_record *site);
