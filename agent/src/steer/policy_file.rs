//! The policy's memory: a file that the agent writes and every steered process maps read-only.
//! agent/preload/policy_file.c is the reading side, and states the layout.

#![expect(unsafe_code, reason = "the file is shared through a mapping")]

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU64, Ordering::Release};

use anyhow::{Context, Result};
use ringtune_model::Policy;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::time::{ClockId, clock_gettime};

use super::lookup;
use crate::os::limits;

const MAGIC: u64 = u64::from_le_bytes(*b"rtbord02");
const SLOTS: u32 = 4096;
const SLOTS_SEARCHED: u32 = 16;
const MIX: u64 = 0x9e37_79b9_7f4a_7c15;
const WHOLE_SHARE: f64 = 1024.0;
/// A share out of range, which the library takes for "leave everything alone".
const STOCK: u64 = 0x3fff << 32;
const LATE_LOOKUP: u64 = 0x4000 << 32;
const SHORT_OF_TASKS: u64 = 0x8000 << 32;

#[repr(C)]
struct Slot {
    owner: AtomicU64,
    rule: AtomicU64,
}

#[repr(C)]
struct Layout {
    magic: AtomicU64,
    heartbeat_ns: AtomicU64,
    anyone: Slot,
    slots: [Slot; SLOTS as usize],
}

impl Slot {
    fn write(&self, key: u64, policy: Option<&Policy>, flags: u64) {
        let rule = policy.map_or(STOCK, |policy| {
            let field = |value: Option<u32>| u64::from(value.unwrap_or(0));
            let share = (policy.async_share * WHOLE_SHARE).round() as u64;
            field(policy.async_blocks)
                | field(policy.async_depth) << 16
                | share << 32
                | flags
                | field(policy.workers) << 48
        });
        let seal = hash((rule ^ MAGIC).wrapping_mul(MIX) ^ key);
        self.rule.store(rule, Release);
        self.owner
            .store(u64::from(hash(key)) << 32 | u64::from(seal), Release);
    }
}

fn hash(value: u64) -> u32 {
    let mixed = value.wrapping_mul(MIX);
    ((mixed ^ mixed >> 32).wrapping_mul(MIX) >> 32) as u32
}

/// Everywhere here, a policy of `None` means stock behaviour.
pub struct PolicyFile {
    memory: NonNull<Layout>,
    identity: String,
    /// The key in each slot that is taken. Nothing is ever read back from the shared memory.
    owners: HashMap<u32, u64>,
    /// Why a worker cannot be trusted to find the file of a read, if it cannot.
    late_lookup: Option<String>,
}

// SAFETY: the mapping belongs to the policy file alone, and holds only atomics.
unsafe impl Send for PolicyFile {}

impl PolicyFile {
    /// Takes over a file, which may be one that programs have mapped already. It is never shortened.
    /// It tests the kernel with a ring, which probes of the whole host would count.
    pub fn new(file: &File) -> Result<Self> {
        let mut mapped = Self::map(file).context("cannot set up the policy's memory")?;
        mapped.late_lookup = match lookup::is_late() {
            Ok(false) => None,
            Ok(true) => {
                Some("this kernel looks up a read's descriptor only when a worker starts".into())
            }
            Err(error) => Some(format!(
                "the kernel's workers could not be tested ({})",
                limits::explain(&error)
            )),
        };
        Ok(mapped)
    }

    fn map(file: &File) -> io::Result<Self> {
        let bytes = size_of::<Layout>();
        // Allocated now, since touching a hole in a full filesystem would kill whoever did it.
        rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, bytes as u64)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choosing, of a file that is that long.
        let memory = unsafe { mmap(null_mut(), bytes, access, MapFlags::SHARED, file, 0) }?;
        let memory = NonNull::new(memory.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        let mut mapped = Self {
            memory,
            identity: String::new(),
            owners: HashMap::new(),
            late_lookup: None,
        };
        mapped.identity = identity_of(memory.addr().get())?;
        mapped.set_default(None);
        mapped
            .layout()
            .slots
            .iter()
            .for_each(|slot| slot.owner.store(0, Release));
        mapped.layout().magic.store(MAGIC, Release);
        Ok(mapped)
    }

    fn layout(&self) -> &Layout {
        // SAFETY: the mapping is page-aligned, lasts until drop, and any bytes are valid atomics.
        unsafe { self.memory.as_ref() }
    }

    /// What a line of /proc/PID/maps holds if it is a mapping of this policy file.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Why only a program that never closes a descriptor under a read has its reads handed over.
    pub fn late_lookup(&self) -> Option<&str> {
        self.late_lookup.as_deref()
    }

    fn flags(&self) -> u64 {
        self.late_lookup.as_ref().map_or(0, |_| LATE_LOOKUP)
    }

    /// Keeps the policies in force for just under 2 s more.
    pub fn beat(&self) {
        let now = clock_gettime(ClockId::MonotonicCoarse);
        let now_ns = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        self.layout().heartbeat_ns.store(now_ns, Release);
    }

    /// Sets the policy of every process that has none of its own.
    pub fn set_default(&self, policy: Option<&Policy>) {
        self.layout().anyone.write(0, policy, self.flags());
    }

    /// Takes a slot for a process. False if there is no room, or the library could not tell its
    /// slot from another's.
    pub fn reserve(&mut self, key: u64) -> bool {
        let alike = |place| {
            self.owners
                .get(&place)
                .is_some_and(|other| hash(*other) == hash(key))
        };
        let free = places(key).find(|place| !self.owners.contains_key(place));
        let free = free.filter(|_| !places(key).any(alike));
        free.map(|place| self.owners.insert(place, key)).is_some()
    }

    /// Sets the policy of a process that has a slot.
    pub fn set(&self, key: u64, policy: Option<&Policy>, short_of_tasks: bool) {
        let flags = self.flags() | if short_of_tasks { SHORT_OF_TASKS } else { 0 };
        if let Some(place) = self.place_of(key) {
            self.layout().slots[place as usize].write(key, policy, flags);
        }
    }

    /// Puts a process back under the default.
    pub fn remove(&mut self, key: u64) {
        if let Some(place) = self.place_of(key) {
            self.owners.remove(&place);
            self.layout().slots[place as usize].owner.store(0, Release);
        }
    }

    fn place_of(&self, key: u64) -> Option<u32> {
        places(key).find(|place| self.owners.get(place) == Some(&key))
    }
}

/// The device and inode of the mapping at `address`. On some filesystems `stat` gives others.
fn identity_of(address: usize) -> io::Result<String> {
    let maps = std::fs::read("/proc/self/maps")?;
    let maps = String::from_utf8_lossy(&maps);
    let line = maps
        .lines()
        .find(|line| line.starts_with(&format!("{address:08x}-")));
    let fields: Vec<_> = line
        .ok_or(io::ErrorKind::NotFound)?
        .split(' ')
        .skip(3)
        .take(2)
        .collect();
    Ok(format!(" {} ", fields.join(" ")))
}

fn places(key: u64) -> impl Iterator<Item = u32> {
    (0..SLOTS_SEARCHED).map(move |step| hash(key).wrapping_add(step) % SLOTS)
}

impl Drop for PolicyFile {
    /// Every program is stock from its next submit call.
    fn drop(&mut self) {
        self.layout().magic.store(0, Release);
        // SAFETY: this is the mapping that `new` made, and no reference to it is left.
        let _ = unsafe { munmap(self.memory.as_ptr().cast(), size_of::<Layout>()) };
    }
}
