/* libfabric, loaded when it is first needed and kept for good. The rest of its API is inline. */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include "base/fault.h"

struct ofi_library {
	__typeof__(fi_version) *version;
	__typeof__(fi_strerror) *strerror;
	__typeof__(fi_getinfo) *getinfo;
	__typeof__(fi_dupinfo) *dupinfo;
	__typeof__(fi_freeinfo) *freeinfo;
	__typeof__(fi_fabric) *fabric;
	uint32_t api_version; /* to ask for */
};

/* Filled in once ofi_load() has succeeded. */
extern struct ofi_library libfabric;

/* The first call decides about devices. It sets environment variables, so it must not run beside a
 * getenv(). */
int ofi_load(bool wants_devices, struct fault *fault);
/* Sets "libfabric could not WHAT: REASON" from a call's result, and returns it as a -errno. */
int ofi_fault(struct fault *fault, long result, const char *what);
