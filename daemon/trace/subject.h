/* Which job a request to trace means, and who may ask. */
#pragma once

#include "base/fault.h"
#include "daemon/tenants/owner.h"

bool owners_are_same(const struct owner *one, const struct owner *other);
/* The one job of this node that fits the request. A refusal lists the choices. */
int subject_find(const struct daemon *daemon, const struct viewer *viewer, const char *line,
		 struct owner *job, struct fault *fault);
/* This node's part of a job that another node has found. Its tenant may have another name here. */
int subject_find_again(const struct daemon *daemon, const struct viewer *viewer,
		       const struct owner *foreign, struct owner *job, struct fault *fault);
