// The functions of describe.h.
#include "describe.h"

#include "request.h"

#define MAX_IOVECS 1024

// The kernel's interface to programs, which no release changes: struct nvme_uring_cmd, its place in
// a submission entry, and the commands that take it.
#define SQE_COMMAND_OFFSET 48
#define NVME_ADDRESS_OFFSET 24
#define NVME_LENGTH_OFFSET 36
#define NVME_URING_CMD_IO 0xc0484e80
#define NVME_URING_CMD_IO_VEC 0xc0484e81
#define NVME_WRITE 1
#define NVME_READ 2

struct iovec_walk {
    __u64 address;
    __u64 bytes;
};

static long add_iovec(__u32 index, struct iovec_walk *walk) {
    __u64 iovec[2];
    if (bpf_probe_read_user(iovec, sizeof iovec, (void *)walk->address + index * sizeof iovec))
        return 1;
    walk->bytes += iovec[1];
    return 0;
}

static __always_inline __u32 iovec_bytes(__u64 address, __u32 count) {
    struct iovec_walk walk = {address, 0};
    bpf_loop(at_most(count, MAX_IOVECS), add_iovec, &walk, 0);
    return walk.bytes;
}

__noinline int describe(struct tracked *request, __u64 address) {
    if (!request)
        return 0;
    struct io_rw *rw = (void *)address;
    __u8 opcode = request->opcode;
    request->fd = peek(((struct io_kiocb *)address)->cqe.fd);
    request->offset = 0;
    if (read_write_flow(opcode) == FLOW_APART) {
        if (!moves_data(request))
            request->length = 0;
        return 0;
    }
    request->offset = peek(rw->kiocb.ki_pos);
    request->length = peek(rw->len);
    if (opcode == OP_READV || opcode == OP_WRITEV || opcode >= OP_READV_FIXED)
        request->length = iovec_bytes(peek(rw->addr), request->length);
    return 0;
}

static __always_inline void *payload_of(struct io_uring_cmd *command) {
    struct io_uring_cmd___bare *bare = (void *)command;
    if (bpf_core_field_exists(bare->cmd))
        return (void *)peek(bare->cmd);
    return (void *)peek(command->sqe) + SQE_COMMAND_OFFSET;
}

__noinline int describe_command(struct tracked *request, __u64 address) {
    struct io_uring_cmd *command = (void *)address;
    __u32 kind = peek(command->cmd_op);
    if (!request || (kind != NVME_URING_CMD_IO && kind != NVME_URING_CMD_IO_VEC))
        return FLOW_APART;
    void *nvme = payload_of(command);
    __u8 opcode = word_at(nvme);
    if (opcode != NVME_READ && opcode != NVME_WRITE)
        return FLOW_APART;
    request->length = word_at(nvme + NVME_LENGTH_OFFSET);
    if (kind == NVME_URING_CMD_IO_VEC)
        request->length = iovec_bytes(word_at(nvme + NVME_ADDRESS_OFFSET), request->length);
    return opcode == NVME_READ ? FLOW_READ : FLOW_WRITE;
}
