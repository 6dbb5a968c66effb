//! The checks of the host, as this process finds it.

use std::fs::{self, File};

use ringtune_bpf::{Error, Hook, Options, Probes, Target};
use uring_engine::{Engine, MethodKind};

use super::Item;
use super::process::{Proc, io_uring_disabled};
use crate::os::limits;

const OLDEST_KERNEL: (u32, u32) = (6, 1);
const BTF: &str = "/sys/kernel/btf/vmlinux";

pub fn items() -> Vec<Item> {
    let mut items = vec![kernel(), sysctl(), ring()];
    items.extend(Proc::new("self").limits(""));
    items.extend([btf(), lockdown()]);
    items.extend(probes());
    items
}

fn kernel() -> Item {
    let host = rustix::system::uname();
    let release = host.release().to_string_lossy();
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|n| n.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    Item::new(
        "kernel",
        format!("Linux {release} on {}", host.machine().to_string_lossy()),
    )
    .limited(
        version < OLDEST_KERNEL,
        "The probes are made for Linux 6.1 and later; upgrade the kernel.",
    )
}

fn sysctl() -> Item {
    let level = io_uring_disabled();
    let detail = match level {
        None => "this kernel has no such setting",
        Some(0) => "0: open to every process",
        Some(1) => "1: open only to CAP_SYS_ADMIN and to the group in kernel.io_uring_group",
        Some(_) => "2: closed to every process",
    };
    Item::new("kernel.io_uring_disabled", detail)
        .limited(
            level == Some(1),
            "Put the program's user in that group, or run `sysctl kernel.io_uring_disabled=0`.",
        )
        .failed(
            level > Some(1),
            "If your security policy allows it, run `sysctl kernel.io_uring_disabled=0`.",
        )
}

fn ring() -> Item {
    match Engine::builder()
        .method(MethodKind::IoUring)
        .pool_bytes(1 << 20)
        .build()
    {
        Ok(_) => Item::new("io_uring", "a ring was set up"),
        Err(error) => Item::new("io_uring", limits::explain(error)).failed(
            true,
            "Until that is mended, `--method worker` reads without io_uring.",
        ),
    }
}

fn btf() -> Item {
    let opened = File::open(BTF);
    let detail = opened
        .as_ref()
        .map_or_else(|error| format!("{BTF}: {error}"), |_| BTF.to_owned());
    Item::new("BTF", detail).failed(
        opened.is_err(),
        "The probes need it. Mount /sys, or use a kernel built with CONFIG_DEBUG_INFO_BTF.",
    )
}

fn lockdown() -> Item {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    let mode = modes.split(['[', ']']).nth(1);
    Item::new(
        "lockdown",
        mode.unwrap_or("not shown: not built in, or securityfs is not mounted"),
    )
    .failed(
        mode == Some("confidentiality"),
        "In this mode no probe may read kernel memory. Boot with lockdown=integrity.",
    )
}

/// Attaches the probes for a moment, since only that shows what the host allows.
fn probes() -> Vec<Item> {
    let attach = |without: &[&str]| {
        let mut options = Options::default();
        options.without = without.iter().map(|&name| name.to_owned()).collect();
        let probes = Probes::attach_with(Target::Process(std::process::id()), &options)?;
        Ok::<_, Error>((probes.hooks().to_vec(), probes.snapshot()?))
    };
    let capable = Item::new("capabilities", "CAP_BPF and CAP_PERFMON");
    let (mut hooks, snapshot) = match attach(&[]) {
        Ok(attached) => attached,
        Err(Error::Privileges) => {
            let lacking = Item::new(
                "capabilities",
                "no CAP_BPF and CAP_PERFMON, so no tracepoint was tried",
            );
            return vec![lacking.limited(
                true,
                "Run it with sudo. Without them `run` works unprobed, and `trace` does not work.",
            )];
        }
        Err(error) => {
            let remedy = "The probes need a kernel with CONFIG_BPF_EVENTS and CONFIG_IO_URING. In a \
                          container they also need the host's user namespace and a seccomp profile \
                          that allows bpf().";
            return vec![
                capable,
                Item::new("probes", limits::explain(error)).failed(true, remedy),
            ];
        }
    };
    let source = snapshot.uring.dispatch_source;
    if source.as_deref() == Some("fentry") {
        // Its stand-ins were not needed, and so were not tried.
        let others = attach(&["io_wq_submit_work"])
            .map(|(hooks, _)| hooks)
            .unwrap_or_default();
        let known: Vec<_> = hooks.iter().map(|hook| hook.name).collect();
        hooks.extend(
            others
                .into_iter()
                .filter(|hook| !known.contains(&hook.name)),
        );
    }
    let dispatch = Item::new(
        "dispatch latency",
        source
            .as_ref()
            .map_or("no source".to_owned(), |source| format!("from {source}")),
    )
    .limited(
        source.is_none(),
        "Reports give hand-over to completion instead. Allow fentry, or use Linux 6.12 or later.",
    );
    [capable]
        .into_iter()
        .chain(hooks.iter().map(|each| hook(each, source.is_some())))
        .chain([dispatch])
        .collect()
}

/// The hooks that time a worker's start stand in for one another, so one of them is enough.
fn hook(hook: &Hook, has_dispatch: bool) -> Item {
    let is_needed = hook.name.starts_with("block_") || hook.name.starts_with("io_uring_");
    if hook.refusal.is_some() && !is_needed && has_dispatch {
        return Item::new(hook.name, "not offered here, and not needed");
    }
    let remedy = match hook.name {
        "io_wq_submit_work" => {
            "This is fentry, which needs CONFIG_FUNCTION_TRACER and a host that permits it."
        }
        "mm_filemap_get_pages" => "It came in Linux 6.12, and is needed only without fentry.",
        name if name.starts_with("block_") => {
            "Device figures need it; use a kernel with CONFIG_BLOCK and its tracepoints."
        }
        name if name.starts_with("io_uring_") => {
            "Without it a few requests may be counted as lost; use Linux 6.1 or later."
        }
        _ => {
            "It is needed only without fentry, to see a worker start. A filesystem that is a module does not offer it."
        }
    };
    Item::new(hook.name, hook.refusal.as_deref().unwrap_or("attached"))
        .limited(hook.refusal.is_some(), remedy)
}
