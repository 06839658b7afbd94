/*
 * What a communicator with a wiring adds to a site: packed collectives, sends over several paths,
 * and relays. Unless it says otherwise, a call needs a site that has a wiring.
 */
#pragma once

#include "proxy/engine/engine.h"
#include "proxy/engine/wire.h"

struct engine_link;
struct hosted;
struct peer_site;
struct pin_range;
struct transfer;

/* wired.c */
/* With or without a wiring. */
bool wired_spec_is_sound(const struct site_spec *spec, const struct topology *topology);
int wired_open(struct hosted *hosted, const struct site_spec *spec);
bool wired_progress(struct hosted *hosted);
/* Every piece of a send, or only those on the way to or from a lost peer. */
void wired_cancel(struct hosted *hosted, bool all);
/* Before a handover: gives up whatever is not kept. */
void wired_fence(struct hosted *hosted);
void wired_ring_alarms(struct engine *engine);
uint64_t wired_next_alarm(const struct engine *engine, uint64_t latest_ns);
/* These take any site. */
void wired_free(struct hosted *hosted);
void wired_take_frame(struct hosted *hosted, struct peer_site *peer, const struct frame *frame,
		      size_t bytes);
struct link_transfer *wired_find_source(struct hosted *hosted, const struct engine_link *link,
					uint64_t source);
struct pin_range wired_buffer(const struct hosted *hosted);
struct wiring_report wired_report(const struct hosted *hosted);

/* losses.c */
/* Takes any site. */
int wired_apply(struct hosted *hosted, const struct engine_command *command);
/* One that comes from a relay, or to one. */
int wired_take_notice(struct hosted *hosted, struct notice *notice);
/* The site is closing. */
void wired_take_leave(struct hosted *hosted);
/* That end's node is lost, and it or this site is a relay. */
void wired_end_lost(struct hosted *hosted, uint32_t end, const struct fault *cause);
/* This member wants the communicator to go on without that relay. */
void wired_distrust(struct hosted *hosted, uint32_t end, const struct fault *cause);
/* Appends what relays have to do with it. */
void wired_explain_stall(const struct hosted *hosted, struct fault *reason);

/* slices.c */
/* In place of network_begin(), for the packed collective at the head. */
bool wired_begin_collective(struct hosted *hosted);
/* The ends that any forest could have this site exchange slices with, a bit each. */
uint32_t wired_possible_peers(const struct hosted *hosted);

/* commits.c */
/* A stalled collective has this timeout, so a relay that holds it up must be dropped sooner. */
void wired_note_timeout(struct hosted *hosted, uint64_t timeout_ns);
/* The leader, if the head waits for nothing but a commit; or NO_SITE. */
uint32_t wired_awaited_site(const struct hosted *hosted);

/* splits.c */
/* Takes over one round of a message that has been offered, if it is to come over several paths. */
bool wired_split(struct transfer *whole, uint64_t source);

/* relay.c */
/* In place of site_open(). Takes the topology. */
int relay_open(struct hosted *hosted, const struct site_spec *spec, struct topology *topology);
bool relay_takes(enum engine_command_kind kind);

/* keep.c */
void wired_keep(struct hosted *hosted, struct archive archive);
