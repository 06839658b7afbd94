/* Whether the process may have a GPU's memory, at a cost that does not show in a small operation.
 */
#pragma once

#include <link.h>
#include <stdbool.h>

/* The last object that the program started with, once it is known that none is the driver. */
extern const struct link_map *_Atomic last_object_without_driver;

bool ask_loader_for_driver(void);

/* Whatever is loaded later is linked after that object, which is itself never unloaded. */
static inline bool driver_is_loaded(void)
{
	const struct link_map *last = last_object_without_driver;

	return (!last || __atomic_load_n(&last->l_next, __ATOMIC_RELAXED)) &&
	       ask_loader_for_driver();
}
