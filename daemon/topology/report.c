#include "daemon/topology/report.h"

#include "daemon/daemon.h"
#include "daemon/io/system.h"
#include "daemon/peers/route.h"
#include "daemon/status/values.h"
#include "topology/json.h"

static json_t *describe_rails(const struct daemon *daemon)
{
	const struct node_card *card = &daemon->peers.card;
	uint64_t configured = daemon->config->link_bits_per_s;
	json_t *rails = json_array();

	for (uint32_t index = 0; index < daemon->rails.count; index++) {
		const struct rail *rail = &daemon->rails.all[index];

		json_array_append_new(
			rails,
			json_pack("{so so ss sI}", "address", describe_address(&card->rails[index]),
				  "nic", text_or_null(rail->nic->name), "transport",
				  transport_name(card->offers[index].transport), "bits_per_s",
				  number(configured ? configured : rail->port.bits_per_s)));
	}
	return rails;
}

/* The file has said all the rest, and overrules what was discovered. */
static int add_discovered(const struct daemon *daemon, json_t *answer)
{
	struct cabling gpus = { 0 };
	int r = gpu_links_cabling(daemon, &gpus);

	for (uint32_t i = 0; r == 0 && i < gpus.link_count; i++)
		if (!gpus.links[i].line)
			r = json_array_append_new(json_object_get(answer, "links"),
						  cabling_link_to_json(&gpus, &gpus.links[i]));
	cabling_clear(&gpus);
	return r;
}

void topology_serve(struct daemon *daemon, struct status_request *request,
		    UNUSED const char *argument)
{
	const struct config *config = daemon->config;
	json_t *answer;
	struct fault fault;

	rails_refresh(&daemon->rails);
	answer = json_pack("{ss so so}", "node", daemon->peers.card.name, "file",
			   text_or_null(config->topology_file), "rails", describe_rails(daemon));
	if (answer && cabling_to_json(config->cabling, answer) == 0 &&
	    add_discovered(daemon, answer) == 0) {
		request_answer(request, answer);
		return;
	}
	json_decref(answer);
	system_fault(&fault, -ENOMEM, "describe the topology");
	request_refuse(request, &fault);
}
