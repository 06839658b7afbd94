/* What things cost in simulated time. docs/scale.md repeats these. Computing costs nothing. */
#pragma once

#include "base/clock.h"

/* Control connections: TCP on a network of its own. */
#define CONTROL_BITS_PER_NS 10
#define CONTROL_DELAY_NS (20 * NS_PER_US)
#define SYSTEM_CALL_NS (2 * NS_PER_US)
#define CONNECTION_NS (30 * NS_PER_US) /* to dial or to accept, with the proofs */
#define COMMAND_NS (5 * NS_PER_US)     /* from the control thread to the proxy and back */

/* Links: one RDMA NIC a node, on a switch that never blocks. */
#define FABRIC_BITS_PER_NS 100
#define FABRIC_DELAY_NS (5 * NS_PER_US)
#define FRAME_NS 300		     /* of the proxy's time, at each end */
#define ROUND_NS NS_PER_US	     /* a round of the engine */
#define QP_STEP_NS (200 * NS_PER_US) /* to create, to connect or to destroy */
