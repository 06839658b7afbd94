/* Topologies from text. A test has one, in `cabling`. */
#pragma once

#include <stdio.h>

#include "tests/config/support.h"
#include "topology/cabling.h"

extern struct cabling cabling;
extern struct fault fault;

int topology_teardown(void **state);
#define TOPOLOGY_TEST(name) cmocka_unit_test_setup_teardown(name, scratch_setup, topology_teardown)

/* Replaces `cabling` with what a file "t" of that text gives. */
int read_topology(const char *text);
/* Of the node "nNUMBER". */
uint32_t node(unsigned number);
/* A section [link A-B] between the nodes of those numbers. */
void print_link(FILE *file, unsigned one, unsigned other, unsigned mbit);
