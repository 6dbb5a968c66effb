//! The finding on requests that fail.

use ringtune_model::finding::Finding;
use ringtune_model::kernel::{Failure, Snapshot};

use super::{warning, who};

/// One of these means that data was not read or not stored.
const GRAVE: [&str; 5] = ["EIO", "ENOSPC", "EDQUOT", "EUCLEAN", "EROFS"];
/// Fewer of any other may be a program's tests of what the kernel supports.
const SEVERAL: u64 = 8;
const NAMED: usize = 3;

/// The failures that deserve a finding, the most frequent first.
pub(super) fn notable(snapshot: &Snapshot) -> Vec<&Failure> {
    let all = snapshot.uring.completed + snapshot.totals.other.completed;
    let is_notable = |failure: &&Failure| {
        let mut operations = snapshot.operations.iter();
        let own =
            operations.find(|row| (&row.name, row.file) == (&failure.operation, failure.file));
        let frequent = failure.count >= own.map_or(0, |row| row.completed) / 100;
        let matters = GRAVE.contains(&&*failure.errno)
            || 2 * failure.count > all
            || (frequent && failure.count >= SEVERAL);
        !failure.routine && matters
    };
    let mut notable: Vec<_> = snapshot.errors.iter().filter(is_notable).collect();
    notable.sort_by_key(|failure| std::cmp::Reverse(failure.count));
    notable
}

pub(super) fn failing_requests(snapshot: &Snapshot) -> Option<Finding> {
    let notable = notable(snapshot);
    let first = notable.first()?;
    let each = |failure: &&Failure| {
        format!(
            "{} {} requests failed with {}",
            failure.count, failure.operation, failure.errno
        )
    };
    let named: Vec<_> = notable.iter().take(NAMED).map(each).collect();
    let mut evidence = format!("{}: {}.", who(&first.name, first.pid), named.join("; "));
    if let Some(direct) = first.direct.filter(|_| first.errno == "EINVAL") {
        let size = direct.size_bytes.map(|bytes| format!(" of {bytes} bytes"));
        evidence += &format!(
            " The latest was direct I/O{} at offset {}",
            size.unwrap_or_default(),
            direct.offset
        );
        evidence.extend(
            direct
                .alignment_bytes
                .map(|bytes| format!(", and the file needs an alignment of {bytes} bytes")),
        );
        evidence += ".";
    }
    Some(warning("failing-requests", evidence, advice(first)))
}

fn advice(failure: &Failure) -> &'static str {
    match &*failure.errno {
        "EINVAL" if failure.direct.is_some() => {
            "With O_DIRECT, make each offset, size and buffer address a multiple of the alignment, \
             which statx gives for STATX_DIOALIGN. Or open the file without O_DIRECT."
        }
        "EINVAL" if failure.operation.starts_with("opcode_") => {
            "This kernel has no such operation. Ask io_uring_get_probe which it has, and see that \
             each entry is filled in before it is submitted."
        }
        "EINVAL" | "EOPNOTSUPP" => {
            "The kernel does not take this request as it is. Check its flags and unused fields, and \
             that this kernel, this kind of file and this kind of ring (such as IOPOLL) support it."
        }
        "EBADF" => {
            "The descriptor is closed, or is not open for this. Keep it open until the request \
             ends; with IOSQE_FIXED_FILE, give the index of a registered file instead."
        }
        "EFAULT" => {
            "The buffer is not mapped, or lies outside the registered one. Keep it until the \
             request ends."
        }
        "EIO" | "EUCLEAN" | "EROFS" => "The device or the filesystem is failing. See `dmesg`.",
        "ENOSPC" | "EDQUOT" => "Free some space, or raise the quota.",
        _ => {
            "Look at each completion's result. The manual page of the matching system call says \
             what this error means."
        }
    }
}
