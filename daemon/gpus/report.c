#include "daemon/gpus/report.h"

#include "daemon/gpus/gpus.h"
#include "daemon/gpus/loans.h"
#include "daemon/status/values.h"

static json_t *describe_bits(uint64_t bits)
{
	json_t *list = json_array();

	for_each_bit(bit, bits)
		json_array_append_new(list, json_integer(number(bit)));
	return list;
}

static const char *state_of_station(const struct gpu_set *set, const struct gpu_station *station)
{
	if (station->gpu)
		return set->is_ruined ? "failed" : "ready";
	return station->trouble.code ? "unusable" : "off";
}

static const char *state_of_set(const struct gpu_set *set)
{
	if (!set->is_open)
		return "starting";
	if (set->is_ruined)
		return "failed";
	return set->absence.code ? "none" : "ready";
}

/* One field to a line. */
/* clang-format off */

static json_t *describe_relay(const struct gpus *gpus, uint32_t index)
{
	const struct device_peering *peering = &gpus->set.peering;

	return json_pack("{sI sI sI}",
			 "buffer_bytes", number(loans_bytes_on(gpus->daemon, index)),
			 "forwarded_bytes", number(peering->relayed[index].forwarded_bytes),
			 "reduced_bytes", number(peering->relayed[index].reduced_bytes));
}

static json_t *describe_station(struct gpus *gpus, uint32_t index)
{
	const struct gpu_station *station = &gpus->set.stations[index];
	const char *why_not_direct = gpus_why_not_direct(gpus, index);
	char uuid[GPU_UUID_TEXT_BYTES];

	return json_pack("{sI ss so so ss so sI sI so so ss? sI sI sI sI sI so}",
			 "index", number(index),
			 "uuid", gpu_uuid_text(&station->info.uuid, uuid),
			 "name", text_or_null(station->info.name),
			 "pci", text_or_null(station->info.pci_address),
			 "state", state_of_station(&gpus->set, station),
			 "reason", describe_fault(&station->trouble),
			 "memory_bytes", number(station->info.memory_bytes),
			 "mapped_bytes", number(gpus->mapped_bytes[index]),
			 "peers", describe_bits(station->reach & ~BIT(index)),
			 "near_rails", describe_bits(gpus_near_rails(gpus, index)),
			 "why_not_direct", why_not_direct,
			 "copies", number(station->copies),
			 "copied_bytes", number(station->copied_bytes),
			 "kernels", number(station->kernels),
			 "reduced_bytes", number(station->reduced_bytes),
			 "flushes", number(station->flushes),
			 "relay", describe_relay(gpus, index));
}

/* clang-format on */

json_t *gpus_describe(struct gpus *gpus)
{
	const struct gpu_set *set = &gpus->set;
	json_t *devices = json_array(), *reason = json_null();
	const char *state = state_of_set(set);

	if (set->is_open) {
		reason = describe_fault(set->is_ruined ? &set->ruin : &set->absence);
		for (uint32_t i = 0; i < set->count; i++)
			json_array_append_new(devices, describe_station(gpus, i));
	}
	return json_pack("{ss so sI so}", "state", state, "reason", reason, "packed_bytes",
			 number(set->peering.packed_bytes), "devices", devices);
}
