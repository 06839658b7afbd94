/* Traces on disk for the tests of the format and of the schedule. */
#pragma once

#include "tests/base/harness.h"
#include "tools/chakra/writer.h"
#include "tools/replay/traces.h"

/* The prefix of every test's traces, in a folder of their own. */
extern char trace_prefix[];

/* Valid until the next call. */
const char *trace_path(uint32_t rank);
struct chakra_writer *trace_begin(uint32_t rank, bool gzip);
void trace_add(struct chakra_writer *writer, const struct chakra_node *node);
void trace_end(struct chakra_writer *writer);

int test_format(void);
int test_schedule(void);
