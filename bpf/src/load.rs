//! Loads the embedded object against the running kernel.

use aya::maps::Map;
use aya::{Btf, Ebpf, EbpfLoader};
use rustix::thread::{CapabilitySet, capabilities};

use crate::error::reason;
use crate::hooks::{Attached, Attacher};
use crate::layout::Plain;
use crate::shared::Shared;
use crate::{Error, Options, Target, cast};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/probes.o"));

/// Creates the maps and attaches the programs.
pub fn load(target: &Target, options: &Options) -> Result<(Ebpf, Attached), Error> {
    if !privileged() {
        return Err(Error::Privileges);
    }
    // A loader reads the kernel's BTF by itself, but goes on without relocating if it cannot. Drop
    // its copy before reading our own, as each takes megabytes.
    let mut loader = EbpfLoader::new();
    loader.btf(None);
    let btf = Btf::from_sys_fs().map_err(|error| Error::Btf(reason(&error)))?;
    let linked = cast::link(OBJECT, &btf);
    let [kind, cgroup, namespace] = target.config()?;
    let table_bits = if options.compact { 14 } else { 16 };
    let config = [
        kind,
        cgroup,
        namespace,
        options.slow_ns(),
        table_bits,
        linked.is_some().into(),
    ];
    let mut ebpf = loader
        .btf(Some(&btf))
        .override_global("config", &config, true)
        .map_max_entries("rt_tracked", 1 << table_bits)
        .load(linked.as_deref().unwrap_or(OBJECT))
        .map_err(|error| Error::refused("load the probes", &error))?;
    let attacher = Attacher {
        ebpf: &mut ebpf,
        btf: &btf,
        without: &options.without,
        outcome: Attached::default(),
    };
    let attached = attacher.attach_all(target)?;
    drop(btf);
    return_free_memory();
    Ok((ebpf, attached))
}

/// The kernel's BTF takes 15 MB in small pieces, which glibc would otherwise keep for good.
#[expect(unsafe_code, reason = "no safe wrapper for malloc_trim")]
fn return_free_memory() {
    // SAFETY: it takes no pointer, and touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

fn privileged() -> bool {
    capabilities(None).is_ok_and(|sets| {
        let has = |wanted| sets.effective.intersects(wanted | CapabilitySet::SYS_ADMIN);
        has(CapabilitySet::BPF) && has(CapabilitySet::PERFMON)
    })
}

/// Takes a map out of the object, as the type that reads it.
pub fn take<T>(ebpf: &mut Ebpf, name: &str) -> Result<T, Error>
where
    T: TryFrom<Map, Error: std::error::Error + 'static>,
{
    let map = ebpf
        .take_map(name)
        .expect("the embedded object defines every map");
    T::try_from(map).map_err(|error| Error::refused(&format!("open the map {name}"), &error))
}

/// Maps one of the object's arrays into this process.
pub fn share<T: Plain>(ebpf: &Ebpf, name: &str) -> Result<Shared<T>, Error> {
    let map = ebpf
        .map(name)
        .expect("the embedded object defines every map");
    Shared::new(map).map_err(|error| Error::refused(&format!("share the map {name}"), &error))
}
