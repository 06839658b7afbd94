#include "tests/cuda/isolation.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

struct fault last;

pid_t start_child(void (*body)(void))
{
	pid_t child;

	fflush(NULL);
	child = fork();
	assert_true(child >= 0);
	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* Otherwise cmocka would go on to the next case in the child. */
	setenv("CMOCKA_TEST_ABORT", "1", true);
	signal(SIGSEGV, SIG_DFL);
	alarm(120);
	body();
	exit(0);
}

int finish_child(pid_t child)
{
	int status = -1;

	assert_int_equal(waitpid(child, &status, 0), child);
	return status;
}

void run_isolated(void **body)
{
	assert_int_equal(finish_child(start_child((void (*)(void)) * body)), 0);
}

int check_ok(int code, const char *file, int line)
{
	if (code < 0)
		fail_msg("%s:%d: %s", file, line, last.text);
	return code;
}

void check_fault(int code, int expected, const char *words, const char *file, int line)
{
	if (code != expected || last.code != code || !strstr(last.text, words))
		fail_msg("%s:%d: got %d, \"%s\"", file, line, code, code < 0 ? last.text : "");
}

uint32_t word_at(const uint32_t *device)
{
	uint32_t word = 0;

	app_download(&word, device, sizeof(word));
	return word;
}

uint32_t *pinned_page(const struct gpu *gpu, uint32_t **device)
{
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	assert_ok(gpu_host_register(gpu, page, 4096, (void **)device, &last));
	return page;
}
