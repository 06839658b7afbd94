#include "tests/sim/chaos/tally.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fault.h"
#include "proxy/device.h"

struct tally *tally;
bool tells_story;

static const char *const strike_names[STRIKES] = {
	[STRIKE_CUT] = "connection cut",
	[STRIKE_CUT_MID_WRITE] = "connection cut within a write",
	[STRIKE_CUT_BEFORE_ACK] = "connection cut before an acknowledgement",
	[STRIKE_BLACK_HOLE] = "rail silent",
	[STRIKE_MUTE] = "control connections silent",
	[STRIKE_KILL_JOINING] = "rank killed while joining",
	[STRIKE_KILL_RANK] = "rank killed",
	[STRIKE_ABORT] = "rank aborts",
	[STRIKE_PAUSE] = "rank paused",
	[STRIKE_HANG] = "rank hung",
	[STRIKE_KILL_DAEMON] = "daemon killed",
	[STRIKE_UPGRADE] = "daemon upgraded",
	[STRIKE_LEASE] = "QPs leased away",
	[STRIKE_GPU] = "GPU call refused",
	[STRIKE_RELAY_LEAVES] = "relay resigns",
	[STRIKE_RELAY_CUT_OFF] = "relay cut off",
};

static const char *const names[TALLY_KINDS] = {
	[TALLY_SEEDS] = "seeds",
	[TALLY_JOBS_SPARED] = "jobs that had to succeed, and did",
	[TALLY_JOBS_SPARED_BESIDE_FAILURE] = "  on a node where another failed",
	[TALLY_JOBS_SURVIVED] = "jobs that might have failed, and did not",
	[TALLY_JOBS_FAILED] = "jobs that failed",
	[TALLY_JOINS_ADMITTED] = "ranks admitted",
	[TALLY_JOINS_REFUSED] = "ranks refused",
	[TALLY_COLLECTIVES] = "ranks' collectives checked",
	[TALLY_MESSAGES] = "messages checked",
	[TALLY_ONE_SIDED] = "one-sided calls checked",
	[TALLY_ON_DEVICE] = "  of all these, on GPUs",
	[TALLY_WIRED] = "  of all these, with relays",
	[TALLY_FAILED_RANK_DEAD] = "errors: rank dead",
	[TALLY_FAILED_DAEMON_LOST] = "errors: daemon lost",
	[TALLY_FAILED_ABORTED] = "errors: aborted",
	[TALLY_FAILED_MISMATCH] = "errors: mismatch",
	[TALLY_FAILED_TIMEOUT] = "errors: timeout",
	[TALLY_FAILED_LIMIT] = "errors: over a budget",
	[TALLY_FAILED_DEVICE] = "errors: GPU",
	[TALLY_YIELDS] = "QPs yielded",
	[TALLY_RELAY_DROPS] = "relays dropped by a member",
	[TALLY_BYTES_RESENT] = "bytes sent again",
};

void tell(const char *format, ...)
{
	va_list arguments;

	if (!tells_story)
		return;
	fprintf(stderr, "%10.3f ms  ", (double)(clock_now_ns() - NS_PER_S) / NS_PER_MS);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
}

void tally_strike(enum strike strike, bool is_amid_work)
{
	tell("fault: %s", strike_names[strike]);
	tally->strikes[strike]++;
	tally->strikes_amid_work[strike] += is_amid_work;
}

void tally_failure(int code)
{
	static const struct {
		int code;
		enum tally_kind kind;
	} kinds[] = {
		{ FAULT_RANK_DEAD, TALLY_FAILED_RANK_DEAD },
		{ FAULT_DAEMON_LOST, TALLY_FAILED_DAEMON_LOST },
		{ FAULT_ABORTED, TALLY_FAILED_ABORTED },
		{ FAULT_MISMATCH, TALLY_FAILED_MISMATCH },
		{ FAULT_TIMEOUT, TALLY_FAILED_TIMEOUT },
		{ FAULT_LIMIT, TALLY_FAILED_LIMIT },
		{ FAULT_DEVICE, TALLY_FAILED_DEVICE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		tally_add(kinds[i].kind, kinds[i].code == code);
}

bool tally_print(void)
{
	bool is_whole = true;

	for (int kind = 0; kind < TALLY_KINDS; kind++) {
		printf("%-42s %12" PRIu64 "\n", names[kind], tally->counts[kind]);
		is_whole &= tally->counts[kind] > 0;
	}
	printf("\n%-42s %12s %12s\n", "fault", "injected", "amid work");
	for (int strike = 0; strike < STRIKES; strike++) {
		printf("%-42s %12" PRIu64 " %12" PRIu64 "\n", strike_names[strike],
		       tally->strikes[strike], tally->strikes_amid_work[strike]);
		is_whole &= tally->strikes_amid_work[strike] > 0;
	}
	return is_whole;
}
