//! Links the probes to the kernel function `bpf_rdonly_cast`, which aya cannot do.
//!
//! The probes call a helper number that no kernel has, on a branch that is dead unless
//! `config.can_cast` is set. This turns each such call into a call of the kernel function.

use std::fs;

use aya::Btf;

const FUNCTION_KIND: u32 = 12;
/// `read_only_cast` in `probes/maps.h`.
const PLACEHOLDER: u32 = 0x7ca5_7ca5;
const HELPER: u8 = 0;
const KERNEL_FUNCTION: u8 = 2;

/// A copy of `object` with its calls linked, if this kernel can run them.
pub fn link(object: &[u8], btf: &Btf) -> Option<Vec<u8>> {
    let kind = FUNCTION_KIND.try_into().ok()?;
    let id = btf.id_by_type_name_kind("bpf_rdonly_cast", kind).ok()?;
    // The interpreter cannot call kernel functions. Only the first network namespace shows this.
    let jit = fs::read_to_string("/proc/sys/net/core/bpf_jit_enable");
    if jit.is_ok_and(|setting| setting.trim() == "0") {
        return None;
    }
    let mut linked = object.to_vec();
    // Sections of code start at a multiple of the size of an instruction.
    for instruction in linked.as_chunks_mut().0 {
        if *instruction == call(HELPER, PLACEHOLDER) {
            *instruction = call(KERNEL_FUNCTION, id);
        }
    }
    Some(linked)
}

fn call(kind: u8, target: u32) -> [u8; 8] {
    let [a, b, c, d] = target.to_le_bytes();
    [0x85, kind << 4, 0, 0, a, b, c, d]
}
