/* The topology file, the JSON that railctl reads it from, and the choice of a wiring from either.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/files.h"
#include "topology/json.h"
#include "topology/select.h"

static const char sample[] = "[link a]\nends = n0 10.0.1.1:7000, n1 10.0.1.2:7001\nrate = 1gbit\n"
			     "[link b]\nends = n1 fd00::1, n2 [fd00::2]:7001\nrate = 2gbit\n"
			     "[link c]\nends = n2 10.0.3.1, n0 10.0.3.2\nrate = 100mbit\n"
			     "[link g]\nends = * gpu0, * gpu1\nrate = 400gbit\n"
			     "[link h]\nends = n0 gpu2, n0 gpu1\nrate = 200gbit\n"
			     "[node n0]\naddress = 192.168.0.1\n"
			     "[tree t]\nlinks = a, b\nshare = 2\nroot = n0\nmembers = n0, n2\n";

static json_t *describe(const struct cabling *cabling)
{
	json_t *object = json_object();

	REQUIRE(cabling_to_json(cabling, object) == 0);
	return object;
}

static void sow_with_json(const void *text, size_t bytes)
{
	struct cabling cabling = { 0 };
	struct fault fault;
	json_t *object;
	char *json;

	seed_add(text, bytes);
	file_write("topology.conf", text, bytes);
	if (cabling_read(&cabling, "topology.conf", &fault) < 0)
		give_up(__FILE__, __LINE__, fault.text);
	object = describe(&cabling);
	json = json_dumps(object, JSON_COMPACT);
	seed_add(json, strlen(json));
	free(json);
	json_decref(object);
	cabling_clear(&cabling);
}

void topology_sow(void)
{
	seed_add_source("examples/quad.conf");
	sow_with_json(sample, strlen(sample));
}

static void select_wirings(const struct cabling *cabling)
{
	uint32_t members[WIRING_MAX_ENDS], ends[WIRING_MAX_ENDS];
	static struct wiring wiring;

	for (uint32_t stride = 1; stride <= 2; stride++) {
		struct wiring_request request = { .members = members };
		struct fault why;

		for (uint32_t end = 0; end < cabling->end_count && request.member_count < 3;
		     end += stride)
			members[request.member_count++] = end;
		cabling_select(cabling, &request, &wiring, ends, &why);
	}
}

static void require_round_trip(const struct cabling *cabling)
{
	json_t *first = describe(cabling), *second;
	struct cabling copy = { 0 };
	struct fault fault;

	if (cabling_from_json(&copy, first, &fault) < 0)
		give_up(__FILE__, __LINE__, fault.text);
	second = describe(&copy);
	REQUIRE(copy.link_count == cabling->link_count);
	REQUIRE(json_equal(json_object_get(first, "trees"), json_object_get(second, "trees")));
	json_decref(first);
	json_decref(second);
	cabling_clear(&copy);
}

void topology_run(const uint8_t *input, size_t bytes)
{
	json_t *object =
		bytes && *input == '{' ? json_loadb((const char *)input, bytes, 0, NULL) : NULL;
	struct cabling cabling = { 0 };
	struct fault fault = { 0 };
	int r;

	if (object) {
		r = cabling_from_json(&cabling, object, &fault);
		json_decref(object);
	} else {
		file_write("topology.conf", input, bytes);
		r = cabling_read(&cabling, "topology.conf", &fault);
	}
	if (r < 0) {
		require_explained(&fault);
		REQUIRE(!cabling.end_count);
		return;
	}
	if (!object)
		require_round_trip(&cabling);
	select_wirings(&cabling);
	cabling_clear(&cabling);
}
