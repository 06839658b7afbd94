/* For the target 'peers': edits what arrives over a fabric, as a peer's NIC could have sent it. */
#include <endian.h>

#include "proxy/transport/ofi/state.h"
#include "proxy/transport/verbs/state.h"
#include "tests/fuzz/edits.h"
#include "tests/fuzz/links.h"
#include "tests/fuzz/target.h"

WRAP(verbs_received, void)(struct verbs_conn *conn, const struct ibv_wc *completion)
{
	bool is_write = completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM;
	char *message =
		conn->verbs->receives.base + (uint32_t)completion->wr_id * VERBS_MESSAGE_BYTES;
	struct ibv_wc edited = *completion;

	if (links_tap) {
		uint32_t words[] = { be32toh(edited.imm_data), edited.byte_len, edited.wc_flags };

		edit_in_place(kind_of_name(is_write ? "verbs write" : "verbs send"), words,
			      sizeof(words));
		edited.imm_data = htobe32(words[0]);
		edited.byte_len = MIN(words[1], VERBS_MESSAGE_BYTES);
		edited.wc_flags = words[2];
		if (!is_write)
			edit_in_place(kind_of_name("verbs message"), message, edited.byte_len);
	}
	REAL(verbs_received)(conn, &edited);
}

WRAP(ofi_complete, void)(struct ofi_conn *conn, const struct fi_cq_data_entry *entry)
{
	struct fi_cq_data_entry edited = *entry;

	if (links_tap && entry->flags & FI_REMOTE_CQ_DATA) {
		edit_in_place(kind_of_name("ofi write"), &edited.data, sizeof(uint32_t));
	} else if (links_tap && entry->flags & FI_RECV) {
		ptrdiff_t slot = (struct fi_context2 *)entry->op_context - conn->receiver.contexts;

		edit_in_place(kind_of_name("ofi length"), &edited.len, sizeof(uint16_t));
		edited.len = MIN(edited.len, OFI_PACKET_BYTES);
		edit_in_place(kind_of_name("ofi packet"), &conn->buffers->in[slot], edited.len);
	}
	REAL(ofi_complete)(conn, &edited);
}
