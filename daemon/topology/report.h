/* The status request "topology": the file, with what this node has discovered. Control thread. */
#pragma once

#include "daemon/status/request.h"

struct daemon;

void topology_serve(struct daemon *daemon, struct status_request *request, const char *argument);
