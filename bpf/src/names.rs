//! The words for io_uring's numbers.

/// In the order of `enum io_uring_op`.
const OPCODES: &str = "nop readv writev fsync read_fixed write_fixed poll_add poll_remove \
    sync_file_range sendmsg recvmsg timeout timeout_remove accept async_cancel link_timeout \
    connect fallocate openat close files_update statx read write fadvise madvise send recv \
    openat2 epoll_ctl splice provide_buffers remove_buffers tee shutdown renameat unlinkat \
    mkdirat symlinkat linkat msg_ring fsetxattr setxattr fgetxattr getxattr socket uring_cmd \
    send_zc sendmsg_zc read_multishot waitid futex_wait futex_wake futex_waitv fixed_fd_install \
    ftruncate bind listen recv_zc epoll_wait readv_fixed writev_fixed pipe nop128 uring_cmd128";

const SETUP_BITS: [(u32, &str); 5] = [
    (0, "iopoll"),
    (1, "sqpoll"),
    (8, "coop_taskrun"),
    (12, "single_issuer"),
    (13, "defer_taskrun"),
];

pub fn opcode(number: usize) -> String {
    let name = OPCODES.split(' ').nth(number);
    name.map_or_else(|| format!("opcode_{number}"), str::to_owned)
}

pub fn setup(flags: u32) -> Vec<String> {
    let set = SETUP_BITS.iter().filter(|(bit, _)| flags >> bit & 1 == 1);
    set.map(|(_, name)| (*name).to_owned()).collect()
}
