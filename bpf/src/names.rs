//! The words for io_uring's numbers.

/// In the order of `enum io_uring_op`.
const OPCODES: &str = "nop readv writev fsync read_fixed write_fixed poll_add poll_remove \
    sync_file_range sendmsg recvmsg timeout timeout_remove accept async_cancel link_timeout \
    connect fallocate openat close files_update statx read write fadvise madvise send recv \
    openat2 epoll_ctl splice provide_buffers remove_buffers tee shutdown renameat unlinkat \
    mkdirat symlinkat linkat msg_ring fsetxattr setxattr fgetxattr getxattr socket uring_cmd \
    send_zc sendmsg_zc read_multishot waitid futex_wait futex_wake futex_waitv fixed_fd_install \
    ftruncate bind listen recv_zc epoll_wait readv_fixed writev_fixed pipe nop128 uring_cmd128";

/// From 1, as x86-64 and aarch64 number them. A dash marks a number that is not used.
const ERRORS: &str = "EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM \
    EACCES EFAULT ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY \
    ETXTBSY EFBIG ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS \
    ENOTEMPTY ELOOP - ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG EUNATCH ENOCSI EL2HLT \
    EBADE EBADR EXFULL ENOANO EBADRQC EBADSLT - EBFONT ENOSTR ENODATA ETIME ENOSR ENONET ENOPKG \
    EREMOTE ENOLINK EADV ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ EBADFD \
    EREMCHG ELIBACC ELIBBAD ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS ENOTSOCK \
    EDESTADDRREQ EMSGSIZE EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP \
    EPFNOSUPPORT EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH ENETRESET \
    ECONNABORTED ECONNRESET ENOBUFS EISCONN ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT \
    ECONNREFUSED EHOSTDOWN EHOSTUNREACH EALREADY EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL \
    EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED \
    EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE ERFKILL EHWPOISON";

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

pub fn errno(number: u16) -> String {
    let name = usize::from(number)
        .checked_sub(1)
        .and_then(|index| ERRORS.split(' ').nth(index));
    name.filter(|name| *name != "-")
        .map_or_else(|| format!("errno_{number}"), str::to_owned)
}

/// Whether a sound program meets this error in its ordinary work.
pub fn is_routine(operation: &str, errno: &str, file: bool) -> bool {
    match errno {
        "ECANCELED" | "EAGAIN" | "EINTR" | "ENOBUFS" => true,
        _ if file => false,
        // A timer that fires, a cancellation that comes late, a name that is or is not there.
        "ETIME" | "EALREADY" | "ENOENT" | "EEXIST" | "ENODATA" | "ENOTDIR" | "ENOTEMPTY" => true,
        // A peer that goes away.
        "ECONNRESET" | "ECONNABORTED" | "EPIPE" | "ENOTCONN" | "ETIMEDOUT" | "EINPROGRESS" => true,
        "EACCES" => operation == "statx",
        "ECHILD" => operation == "waitid",
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn errors_have_the_c_librarys_numbers() {
        let known = [
            (libc::EINVAL, "EINVAL"),
            (libc::ETIME, "ETIME"),
            (libc::EHWPOISON, "EHWPOISON"),
        ];
        for (number, name) in known {
            assert_eq!(super::errno(number as u16), name);
        }
        assert_eq!([0, 41].map(super::errno), ["errno_0", "errno_41"]);
    }
}
