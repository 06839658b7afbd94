/* A second process, with a context of its own on the same GPU. */
#pragma once

#include <stdint.h>

/* Call before anything starts the driver. Both processes then have their rig open. The partner runs
 * `body`, and stays until it is killed or this process ends. */
void partner_start(void (*body)(void));
/* Returns once it is gone. */
void partner_kill(void);

/* Either side sends the other a number, with a descriptor unless `fd` is -1. */
void partner_tell(uint64_t number, int fd);
/* `fd` is NULL if none is expected. */
uint64_t partner_hear(int *fd);
