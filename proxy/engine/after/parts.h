/* What ties and lanes share. */
#pragma once

#include "ipc/client_page.h"
#include "proxy/engine/state.h"

static inline struct mark_board *marks_of(const struct hosted *hosted, uint32_t member)
{
	return &hosted->members[member].identity.page->marks;
}

/* follow.c */
/* Against what the round may walk. */
void follow_count_edge(struct hosted *hosted);
/* Asks to be polled again when another site announces an end. Look once more afterwards. */
void follow_await(struct hosted *hosted, uint32_t member);
void follow_announce(struct hosted *hosted, uint32_t member);
/* Copies an eager send's data to its payload. False if it must be tried again, or has failed. */
bool follow_load_payload(struct hosted *hosted, uint32_t member, uint32_t id,
			 const struct descriptor *send, const struct buffer_ref *buffer);
/* Completes a receive that is MESSAGE_ARRIVED. Likewise. */
bool follow_store_payload(struct hosted *hosted, uint32_t member, struct message_entry *entry,
			  const struct descriptor *receive, const struct buffer_ref *buffer);
/* Hands a message that has been checked to its receiver. */
void follow_post_message(struct hosted *hosted, uint32_t member, uint32_t id,
			 const struct descriptor *descriptor);
/* Shows a collective whose entry is whole to the site. */
void follow_post_collective(struct hosted *hosted, uint32_t member, uint64_t sequence);

/* ties.c */
bool ties_progress(struct hosted *hosted, uint32_t member);

/* lanes.c */
bool lane_run(struct hosted *hosted, uint32_t member);
/* Whether the lane's next step waits for a node, and which the two are. */
bool lane_is_waiting(struct hosted *hosted, uint32_t member, struct lane_step *step,
		     uint32_t *awaited);
