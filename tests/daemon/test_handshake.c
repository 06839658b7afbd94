/* The handshake between daemons, with the test carrying the messages. */
#include "daemon/peers/handshake.h"
#include "tests/daemon/testing.h"

static const uint8_t key[CLUSTER_KEY_BYTES] = { 1 }, other_key[CLUSTER_KEY_BYTES] = { 2 };
static const struct introduction introduction = {
	.card = { .node = 7, .name = "n0" },
	.purpose = PURPOSE_CONTROL,
};

struct call {
	struct handshake dialer, listener;
	struct fault fault;
};

/* Up to the dialer's proof, which has been carried over but not checked. */
static void begin(struct call *call, const uint8_t *listener_key)
{
	handshake_start(&call->dialer, SIDE_DIALER, key);
	handshake_start(&call->listener, SIDE_LISTENER, listener_key);
	call->listener.hellos[SIDE_DIALER] = call->dialer.hellos[SIDE_DIALER];
	call->dialer.hellos[SIDE_LISTENER] = call->listener.hellos[SIDE_LISTENER];
	handshake_prove(&call->dialer, &introduction);
	call->listener.proofs[SIDE_DIALER] = call->dialer.proofs[SIDE_DIALER];
}

static void reply(struct call *call)
{
	handshake_prove(&call->listener, &introduction);
	call->dialer.proofs[SIDE_LISTENER] = call->listener.proofs[SIDE_LISTENER];
}

static int check(struct call *call, const struct handshake *handshake)
{
	int r = handshake_check_hello(handshake, "there", &call->fault);

	return r < 0 ? r : handshake_check_proof(handshake, "there", &call->fault);
}

static void the_same_key_passes_both_ways(UNUSED void **state)
{
	struct call call;

	begin(&call, key);
	assert_int_equal(check(&call, &call.listener), 0);
	reply(&call);
	assert_int_equal(check(&call, &call.dialer), 0);
}

static void another_key_is_named_on_both_sides(UNUSED void **state)
{
	struct call call;

	begin(&call, other_key);
	check(&call, &call.listener);
	assert_fault(&call.fault, HANDSHAKE_OTHER_KEY, "--key-file");
	reply(&call);
	assert_int_equal(check(&call, &call.dialer), HANDSHAKE_OTHER_KEY);
}

static void another_version_is_named(UNUSED void **state)
{
	struct call call;

	begin(&call, key);
	call.listener.hellos[SIDE_DIALER].wire_version = 77;
	call.dialer.hellos[SIDE_LISTENER].planner_version = 88;
	check(&call, &call.listener);
	assert_fault(&call.fault, HANDSHAKE_OTHER_VERSION, "wire version 77");
	check(&call, &call.dialer);
	assert_fault(&call.fault, HANDSHAKE_OTHER_VERSION, "planner version 88");
}

static void a_recorded_call_cannot_be_replayed(UNUSED void **state)
{
	struct call recorded, fresh;

	begin(&recorded, key);
	reply(&recorded);
	begin(&fresh, key);
	fresh.listener.hellos[SIDE_DIALER] = recorded.dialer.hellos[SIDE_DIALER];
	fresh.listener.proofs[SIDE_DIALER] = recorded.dialer.proofs[SIDE_DIALER];
	assert_int_equal(check(&fresh, &fresh.listener), HANDSHAKE_OTHER_KEY);
	fresh.dialer.hellos[SIDE_LISTENER] = recorded.listener.hellos[SIDE_LISTENER];
	fresh.dialer.proofs[SIDE_LISTENER] = recorded.listener.proofs[SIDE_LISTENER];
	assert_int_equal(check(&fresh, &fresh.dialer), HANDSHAKE_OTHER_KEY);
}

static void messages_cannot_be_reflected(UNUSED void **state)
{
	struct call call;

	begin(&call, key);
	call.dialer.proofs[SIDE_LISTENER] = call.dialer.proofs[SIDE_DIALER];
	assert_int_equal(check(&call, &call.dialer), HANDSHAKE_OTHER_KEY);
	call.dialer.hellos[SIDE_LISTENER] = call.dialer.hellos[SIDE_DIALER];
	assert_int_equal(check(&call, &call.dialer), HANDSHAKE_JUNK);
}

static void expect_every_byte_checked(struct call *call, struct handshake *handshake, void *message,
				      size_t bytes)
{
	for (uint8_t *at = message; at < (uint8_t *)message + bytes; at++) {
		*at ^= 0x10;
		assert_true(check(call, handshake) < 0);
		*at ^= 0x10;
	}
	assert_int_equal(check(call, handshake), 0);
}

static void no_byte_can_be_changed(UNUSED void **state)
{
	struct call call;

	begin(&call, key);
	reply(&call);
	expect_every_byte_checked(&call, &call.listener, &call.listener.hellos[SIDE_DIALER],
				  sizeof(struct hello));
	expect_every_byte_checked(&call, &call.listener, &call.listener.proofs[SIDE_DIALER],
				  sizeof(struct proof));
	expect_every_byte_checked(&call, &call.dialer, &call.dialer.hellos[SIDE_LISTENER],
				  sizeof(struct hello));
	expect_every_byte_checked(&call, &call.dialer, &call.dialer.proofs[SIDE_LISTENER],
				  sizeof(struct proof));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_same_key_passes_both_ways),
		cmocka_unit_test(another_key_is_named_on_both_sides),
		cmocka_unit_test(another_version_is_named),
		cmocka_unit_test(a_recorded_call_cannot_be_replayed),
		cmocka_unit_test(messages_cannot_be_reflected),
		cmocka_unit_test(no_byte_can_be_changed),
	};

	return sodium_init() < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
