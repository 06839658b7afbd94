/* What the design assumes of memory that two processes share, and the driver does not promise. */
#include <sys/mman.h>
#include <unistd.h>

#include "bundle/measure/partner.h"
#include "bundle/measure/rig.h"
#include "ipc/control.h"

#define SHARED_WORDS MIB
#define SHARED_BYTES (SHARED_WORDS * sizeof(uint32_t))
#define MARK 0x1234abcdU
#define OVERWRITERS 8

static void export_marked_memory(void)
{
	struct gpu_memory memory;

	must(gpu_memory_create(gpu, SHARED_BYTES, &memory, &step_fault));
	fill_words(memory.address, SHARED_WORDS, MARK);
	partner_tell(memory.bytes, must(gpu_memory_export(&memory, &step_fault)));
}

static struct gpu_memory import_marked_memory(void)
{
	struct gpu_memory memory;
	uint64_t bytes;
	int fd;

	partner_start(export_marked_memory);
	bytes = partner_hear(&fd);
	must(gpu_memory_import(gpu, fd, bytes, &memory, &step_fault));
	close(fd);
	if (!words_are(memory.address, SHARED_WORDS, MARK))
		step_fail("imported memory does not hold what its exporter wrote");
	return memory;
}

/* Memory that had been freed might still read well, so others are allocated and written first. */
void probe_import(void)
{
	struct gpu_memory memory = import_marked_memory(), other;

	partner_kill();
	for (unsigned i = 0; i < OVERWRITERS; i++) {
		must(gpu_memory_create(gpu, SHARED_BYTES, &other, &step_fault));
		must(gpu_fill(gpu, stream, other.address, 0, other.bytes, &step_fault));
	}
	launch_increment(memory.address, SHARED_WORDS);
	if (gpu_stream_finish(gpu, stream, &step_fault) < 0)
		report_answer(false, step_fault.text, "an import outlives its killed exporter");
	else
		report_answer(words_are(memory.address, SHARED_WORDS, MARK + 1), NULL,
			      "an import outlives its killed exporter");
}

static void report_dmabuf(const struct gpu_memory *memory, const char *whose)
{
	int fd = gpu_export_dmabuf(gpu, memory->address, memory->bytes, &step_fault);

	report_answer(fd >= 0, fd < 0 ? step_fault.text : NULL, "a dma-buf exports from %s", whose);
}

void probe_dmabuf(void)
{
	struct gpu_memory imported = import_marked_memory(), own;

	if (!gpu->info.has_dmabuf) {
		report_fact("unknown: this GPU or its driver has no dma-buf",
			    "a dma-buf exports from an imported mapping");
		return;
	}
	must(gpu_memory_create(gpu, SHARED_BYTES, &own, &step_fault));
	report_dmabuf(&own, "a process's own memory");
	report_dmabuf(&imported, "an imported mapping");
}

enum memfd_word {
	WORD_GATE,
	WORD_COUNT,
	WORD_DONE,
};

/* Returns the device's address, or NULL with step_fault filled. */
static uint32_t *register_memfd(int fd, uint32_t **host)
{
	void *device;

	*host = mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
	if (*host == MAP_FAILED)
		step_fail("cannot map a memfd: %m");
	return gpu_host_register(gpu, *host, SHARED_BYTES, &device, &step_fault) < 0 ? NULL
										     : device;
}

static void answer_through_memfd(void)
{
	uint32_t *host, *words;
	int fd;

	partner_hear(&fd);
	words = register_memfd(fd, &host);
	if (!words)
		step_fail("a second process cannot register the memfd: %s", step_fault.text);
	must(gpu_await32(gpu, stream, GPU_WORD_AWAIT_EQUAL, &words[WORD_GATE], 1, &step_fault));
	launch_increment(&words[WORD_COUNT], 1);
	must(gpu_write32(gpu, stream, &words[WORD_DONE], 1, &step_fault));
	partner_tell(0, -1);
	finish();
}

/* One process's stream lets the other's go, and a kernel of each adds to a word between the two. */
void probe_memfd(void)
{
	uint32_t *host, *words;
	int fd;

	partner_start(answer_through_memfd);
	fd = sealed_memfd_create("probe", SHARED_BYTES);
	if (fd < 0)
		step_fail("cannot make a memfd");
	words = register_memfd(fd, &host);
	report_answer(words, words ? NULL : step_fault.text, "a sealed memfd can be registered");
	if (!words)
		return;
	partner_tell(0, fd);
	partner_hear(NULL);
	host[WORD_COUNT] = MARK;
	launch_increment(&words[WORD_COUNT], 1);
	must(gpu_write32(gpu, stream, &words[WORD_GATE], 1, &step_fault));
	await_word(&host[WORD_DONE], 1);
	report_answer(host[WORD_COUNT] == MARK + 2, NULL,
		      "two processes' streams and kernels meet in it");
}
