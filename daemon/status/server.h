/* status.sock: reads a request, and writes the report as fast as its reader takes it. */
#pragma once

#include "daemon/io/listener.h"

struct daemon;

struct status_server {
	struct listener listener;
	struct lobby lobby; /* a reader is a guest throughout, and stays by making progress */
};

void status_server_init(struct daemon *daemon);
/* Takes the listening socket, even on failure. */
int status_server_listen(struct daemon *daemon, int fd);
void status_server_fini(struct daemon *daemon);
