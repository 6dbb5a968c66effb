//! Builds the library that `steer` preloads, for the binary to embed.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const SOURCES: [&str; 4] = ["board.c", "flags.c", "submit.c", "workers.c"];

fn main() {
    println!("cargo::rerun-if-changed=preload");
    println!("cargo::rerun-if-env-changed=CC");
    let compiler = env::var("CC").unwrap_or_else(|_| "cc".into());
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    // CC may carry arguments, as in "ccache gcc".
    let mut words = compiler.split_whitespace();
    let status = Command::new(words.next().unwrap_or("cc"))
        .args(words)
        .args(["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror"])
        .args(["-D_GNU_SOURCE", "-shared", "-fPIC", "-fvisibility=hidden"])
        // Any other model may allocate on a thread's first submit call.
        .arg("-ftls-model=initial-exec")
        .args(SOURCES.map(|source| format!("preload/{source}")))
        .args(["-Wl,-z,now", "-s", "-ldl", "-pthread", "-o"])
        .arg(output.join("preload.so"))
        .status()
        .unwrap_or_else(|error| panic!("cannot run {compiler}: {error}; install a C compiler"));
    assert!(status.success(), "{compiler} failed on agent/preload");
}
