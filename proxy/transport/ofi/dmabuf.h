/* Registering a dma-buf, which libfabric has from 1.20 on, in terms that older headers can build.
 */
#pragma once

#include <rdma/fi_domain.h>

#define OFI_DMABUF_VERSION FI_VERSION(1, 20)
#define OFI_MR_DMABUF (1ULL << 40)    /* FI_MR_DMABUF */
#define OFI_OPT_CUDA_API_PERMITTED 10 /* FI_OPT_CUDA_API_PERMITTED */

/* As struct fi_mr_dmabuf. Its address takes the place of `mr_iov`. */
struct ofi_dmabuf {
	int fd;
	uint64_t offset;
	size_t bytes;
	void *base;
};

/* Asking for that version tells the library that these structs have fields which older headers
 * lack. It writes one more of an error. rxm copies all of its own fi_mr_attr, however long. */
struct ofi_error_entry {
	struct fi_cq_err_entry known;
	uint64_t later[4];
};

struct ofi_mr_attr {
	struct fi_mr_attr known;
	uint64_t later[8];
};
