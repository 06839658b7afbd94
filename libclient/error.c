#include "libclient/error.h"

#include <railyard/rail.h>
#include <string.h>

#include "base/element.h"
#include "plan/topology.h"

#define SAME(public, private) _Static_assert((int)(public) == (int)(private), #public)
SAME(RAIL_ERR_LIMIT, FAULT_LIMIT);
SAME(RAIL_ERR_MISMATCH, FAULT_MISMATCH);
SAME(RAIL_ERR_RANK_DEAD, FAULT_RANK_DEAD);
SAME(RAIL_ERR_TIMEOUT, FAULT_TIMEOUT);
SAME(RAIL_ERR_LINK, FAULT_LINK);
SAME(RAIL_ERR_DAEMON_LOST, FAULT_DAEMON_LOST);
SAME(RAIL_ERR_ABORTED, FAULT_ABORTED);
SAME(RAIL_F16, ELEMENT_F16);
SAME(RAIL_F8E5M2 + 1, ELEMENT_TYPES);
SAME(RAIL_PREMUL_SUM, REDUCE_PREMUL_SUM);
SAME(RAIL_XOR + 1, REDUCTIONS);
SAME(RAIL_MAX_RANKS, COMM_MAX_RANKS);

#define LARGEST_OPTIONS 4096

struct fault *error_slot(void)
{
	static _Thread_local struct fault latest;

	return &latest;
}

int error_from(const struct fault *fault)
{
	*error_slot() = *fault;
	return fault->code;
}

void error_describe_errno(int number, const char *doing)
{
	error_set(-number, "cannot %s: %s%s", doing, strerrordesc_np(number),
		  number == EMFILE ? "; raise the limit with ulimit -n" : "");
}

int error_null(const char *argument)
{
	return error_set(RAIL_ERR_ARGUMENT, "the argument '%s' is NULL", argument);
}

int options_read(void *options, size_t size, const void *given, const char *type)
{
	size_t given_size;

	if (!given)
		return 0;
	memcpy(&given_size, given, sizeof(given_size));
	if (given_size < sizeof(given_size) || given_size > LARGEST_OPTIONS)
		return error_set(RAIL_ERR_ARGUMENT, "%s.size is %zu; set it to sizeof(%s)", type,
				 given_size, type);
	for (size_t at = size; at < given_size; at++)
		if (((const char *)given)[at])
			return error_set(RAIL_ERR_ARGUMENT,
					 "%s sets a field that librail " RAILYARD_VERSION
					 " does not have; upgrade the library",
					 type);
	memcpy(options, given, MIN(size, given_size));
	return 0;
}

const char *rail_last_error(void)
{
	return error_slot()->code ? error_slot()->text : "no error";
}

const char *rail_version(void)
{
	return RAILYARD_VERSION;
}

size_t rail_type_size(rail_type type)
{
	return (unsigned)type < ELEMENT_TYPES ? element_bytes((enum element_type)type) : 0;
}
