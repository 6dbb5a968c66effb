//! Takes a secret out of this process's command line, which any user can read with `ps`.

#![expect(unsafe_code, reason = "the arguments are the C library's memory")]

use std::env;
use std::ffi::{CStr, c_char};

unsafe extern "C" {
    /// The first argument. The kernel lays the others after it, and shows that memory in `/proc`.
    static program_invocation_name: *mut c_char;
}

/// Overwrites `secret` wherever it ends an argument, as it does after `-d` or `--dbname=`.
/// Call it before any thread starts.
pub fn hide(secret: &str) {
    // SAFETY: there are as many terminated strings, one after another, as there are arguments. They
    // are writable, keep their lengths, and no other thread reads them.
    unsafe {
        let mut argument = program_invocation_name;
        for _ in 0..env::args_os().len() {
            let bytes = CStr::from_ptr(argument).to_bytes();
            let (length, kept) = (bytes.len(), bytes.strip_suffix(secret.as_bytes()));
            if let Some(kept) = kept.map(<[u8]>::len) {
                argument.add(kept).write_bytes(b'x', secret.len());
            }
            argument = argument.add(length + 1);
        }
    }
}
