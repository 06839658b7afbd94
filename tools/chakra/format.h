/* What the reader and the writer agree on, beyond et.proto. */
#pragma once

#include "tools/chakra/et.pb-c.h"
#include "tools/chakra/node.h"

#define GROUPS_NODE_NAME "## process_group:init ##"
#define GROUP_ATTRIBUTE "pg_name"
#define WHOLE_TAG_ATTRIBUTE "rail_tag"
#define SEND_COUNTS_ATTRIBUTE "rail_send_counts"
#define RECV_COUNTS_ATTRIBUTE "rail_recv_counts"

#define MOST_LENGTH_BYTES 5 /* a varint of 32 bits */

/* Other readers take each attribute in one width only, so that is how it is written. */
static const struct {
	const char *name;
	Et__Attribute__ValueCase width;
} integer_attributes[CHAKRA_ATTRIBUTES] = {
	[CHAKRA_COMM_TYPE] = { "comm_type", ET__ATTRIBUTE__VALUE_INT64_VAL },
	[CHAKRA_COMM_SIZE] = { "comm_size", ET__ATTRIBUTE__VALUE_INT64_VAL },
	[CHAKRA_COMM_SRC] = { "comm_src", ET__ATTRIBUTE__VALUE_INT32_VAL },
	[CHAKRA_COMM_DST] = { "comm_dst", ET__ATTRIBUTE__VALUE_INT32_VAL },
	[CHAKRA_COMM_TAG] = { "comm_tag", ET__ATTRIBUTE__VALUE_INT32_VAL },
	[CHAKRA_IS_CPU_OP] = { "is_cpu_op", ET__ATTRIBUTE__VALUE_BOOL_VAL },
	[CHAKRA_RAIL_TYPE] = { "rail_type", ET__ATTRIBUTE__VALUE_INT32_VAL },
	[CHAKRA_RAIL_OP] = { "rail_op", ET__ATTRIBUTE__VALUE_INT32_VAL },
	[CHAKRA_RAIL_ROOT] = { "rail_root", ET__ATTRIBUTE__VALUE_INT32_VAL },
	[CHAKRA_RAIL_EXACT] = { "rail_exact", ET__ATTRIBUTE__VALUE_BOOL_VAL },
};
