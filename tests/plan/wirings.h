/* Wirings and forests for scenarios, drawn from their seeds. */
#pragma once

#include "tests/plan/scenario.h"

/* Links that join the members by themselves or through relays. `ranks` is left to the caller. */
void draw_wiring(uint64_t *random, uint32_t members, uint32_t relays, struct wiring *wiring);
/* The packer's, perhaps without some relays; or trees that no packer would choose. */
void draw_forest(uint64_t *random, const struct wiring *wiring, struct flow flow,
		 struct forest *forest);
/* Any type, with any reduction that it allows, and a root. */
void draw_arithmetic(struct scenario *s);

/* Gives the scenario relays, a wiring, and a tuning that packs it in small windows. */
void scenario_draw_wiring(struct scenario *s, uint32_t relays);
/* Draws a forest and has every site's plan take it. */
bool scenario_switch_forest(struct scenario *s);
