#include "plan/pair_order.h"

bool pair_starts_at_sender(uint32_t sender, uint32_t receiver)
{
	return sender < receiver;
}

uint32_t pair_distance(uint32_t sender, uint32_t receiver, uint32_t ranks)
{
	return (receiver + ranks - sender) % ranks;
}
