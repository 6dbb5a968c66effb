//! Builds the library that `steer` preloads, for the binary to embed, and the part of it that the
//! binary calls too.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const SOURCES: [&str; 6] = [
    "policy_file.c",
    "flags.c",
    "safety.c",
    "submit.c",
    "tasks.c",
    "workers.c",
];
const FLAGS: &str = "-std=gnu11 -O2 -Wall -Wextra -Werror -D_GNU_SOURCE -fPIC -fvisibility=hidden";

fn main() {
    println!("cargo::rerun-if-changed=preload");
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    run(tool("CC", "cc")
        .args(FLAGS.split(' '))
        // Any other model may allocate on a thread's first submit call.
        .args(["-shared", "-ftls-model=initial-exec"])
        .args(SOURCES.map(|source| format!("preload/{source}")))
        .args(["-Wl,-z,now", "-s", "-ldl", "-pthread", "-o"])
        .arg(output.join("preload.so")));

    run(tool("CC", "cc")
        .args(FLAGS.split(' '))
        .args(["-c", "preload/tasks.c", "-o"])
        .arg(output.join("tasks.o")));
    run(tool("AR", "ar")
        .args(["crs", "libtasks.a", "tasks.o"])
        .current_dir(&output));
    println!("cargo::rustc-link-search=native={}", output.display());
    println!("cargo::rustc-link-lib=static=tasks");
}

/// The tool that `variable` names. It may carry arguments, as in "ccache gcc".
fn tool(variable: &str, usual: &str) -> Command {
    println!("cargo::rerun-if-env-changed={variable}");
    let named = env::var(variable).unwrap_or_default();
    let mut words = named.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or(usual));
    command.args(words);
    command
}

fn run(command: &mut Command) {
    let status = command
        .status()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; install a C compiler"));
    assert!(status.success(), "{command:?} failed");
}
