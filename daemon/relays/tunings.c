/*
 * Remembers what was decided for the latest wirings. Deciding packs several forests, which can take
 * this thread tens of milliseconds, and a job makes many communicators of the same nodes.
 */
#include <stdlib.h>
#include <string.h>

#include "daemon/relays/parts.h"
#include "plan/packed/packed.h"

#define TUNINGS_KEPT 16

struct known_tuning {
	struct list node;
	struct wiring wiring; /* which has all that matters of the topology: each site's ranks */
	struct tuning given, packed;
};

void tunings_pack(struct daemon *daemon, struct tuning *tuning, const struct topology *topology,
		  const struct wiring *wiring)
{
	struct list *tunings = &daemon->relays.tunings;
	struct known_tuning *entry;
	struct tuning given;
	unsigned count = 0;

	tuning->packed = (struct packed_tuning){ 0 };
	given = *tuning;
	list_for_each(known, tunings, struct known_tuning, node) {
		count++;
		if (!memcmp(&known->given, &given, sizeof(given)) &&
		    !memcmp(&known->wiring, wiring, sizeof(*wiring))) {
			*tuning = known->packed;
			return;
		}
	}
	tuning_pack(tuning, topology, wiring);
	entry = count < TUNINGS_KEPT ? calloc(1, sizeof(*entry))
				     : list_first(tunings, struct known_tuning, node);
	if (!entry)
		return;
	list_remove(&entry->node);
	*entry = (struct known_tuning){ .wiring = *wiring, .given = given, .packed = *tuning };
	list_append(tunings, &entry->node);
}

void tunings_free(struct daemon *daemon)
{
	list_for_each_safe(known, &daemon->relays.tunings, struct known_tuning, node)
		free(known);
	list_init(&daemon->relays.tunings);
}
