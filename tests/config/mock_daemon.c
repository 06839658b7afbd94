/*
 * Stands in for raild in test_locate.c. It appends its pid to DIR/starts, reports what it
 * inherited to DIR/report, and exits once client.sock is removed. It takes no lock, so a second
 * start would show.
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define TICK_US 2000
#define LIFETIME_TICKS 10000

static int count_stray_descriptors(void)
{
	int count = 0;

	for (int fd = STDERR_FILENO + 1; fd < 256; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static int count_altered_signals(void)
{
	struct sigaction action;
	sigset_t blocked;
	int count = 0;

	sigprocmask(SIG_BLOCK, NULL, &blocked);
	for (int number = 1; number <= SIGRTMAX; number++)
		if (sigaction(number, NULL, &action) == 0)
			count += action.sa_handler == SIG_IGN || sigismember(&blocked, number);
	return count;
}

int main(int argc, char **argv)
{
	struct sockaddr_un address = { AF_UNIX, "client.sock" };
	const char *last_words = getenv("MOCK_FAILURE");
	int strays = count_stray_descriptors(), listener;
	FILE *starts, *report;
	cpu_set_t cpus;
	char cwd[256];

	if (last_words) {
		fputs(last_words, stderr);
		return 1;
	}
	if (argc < 3 || !getcwd(cwd, sizeof(cwd)) || chdir(argv[2]) < 0)
		return 1;
	starts = fopen("starts", "a");
	report = fopen("report", "w");
	if (!starts || !report)
		abort();
	fprintf(starts, "%d\n", getpid());
	sched_getaffinity(0, sizeof(cpus), &cpus);
	fprintf(report, "cwd=%s leader=%d strays=%d signals=%d cpus=%d\n", cwd,
		getsid(0) == getpid(), strays, count_altered_signals(), CPU_COUNT(&cpus));
	for (int i = 0; i < argc; i++)
		fprintf(report, "%s%c", argv[i], i + 1 < argc ? ' ' : '\n');
	fclose(starts);
	fclose(report);

	usleep(10 * TICK_US); /* a start and an exit take time, during which clients arrive */
	listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	if (bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(listener, 256) < 0)
		return 1;
	for (int i = 0; i < LIFETIME_TICKS && access(address.sun_path, F_OK) == 0; i++)
		usleep(TICK_US);
	usleep(25 * TICK_US);
	close(creat("exited", 0600));
	return 0;
}
