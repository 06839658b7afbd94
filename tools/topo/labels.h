/* Ends, rates and sizes as words that are safe on a terminal. */
#pragma once

#include "tools/status/words.h"
#include "topology/cabling.h"

struct words safe_label(const char *text);
/* "n0", "n0 gpu1", or "gpu1" for that of every node. */
struct words end_label(const struct cabling *cabling, uint32_t end);
/* "2.5 Gbit/s" */
struct words rate_label(uint64_t bits_per_s);
/* "256 KiB" */
struct words size_label(uint64_t bytes);
/* "10.0.0.1:7477 on eth0, tcp, 25 Gbit/s" */
struct words rail_label(json_t *rail);
