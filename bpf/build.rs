//! Compiles the probes with clang and links them into one object with bpftool.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=probes");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let arch = env::var("CARGO_CFG_TARGET_ARCH").expect("cargo sets the architecture");
    let define = if arch == "aarch64" {
        "-D__TARGET_ARCH_arm64"
    } else {
        "-D__TARGET_ARCH_x86"
    };
    // Debian keeps <asm/types.h> in a folder that clang does not search when it builds for BPF.
    let system_headers = format!("/usr/include/{}-linux-gnu", env::consts::ARCH);

    let mut sources: Vec<_> = fs::read_dir("probes")
        .expect("the probes folder")
        .map(|entry| entry.expect("an entry of the probes folder").path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "c"))
        .collect();
    sources.sort();

    let mut link = tool("BPFTOOL", "bpftool");
    link.args(["gen", "object"]).arg(out.join("probes.o"));
    for source in sources {
        let object = out
            .join(source.file_name().expect("a file name"))
            .with_extension("o");
        let mut compile = tool("CLANG", "clang");
        compile.args([
            "-target", "bpf", "-mcpu=v3", "-O2", "-g", "-Wall", "-Werror", define,
        ]);
        compile.args(["-fdebug-compilation-dir=.", "-idirafter", &system_headers]);
        run(compile.arg("-c").arg(&source).arg("-o").arg(&object));
        link.arg(object);
    }
    run(&mut link);
}

/// The program that `variable` names, or else `name`, which may be in a folder that only root's
/// PATH has.
fn tool(variable: &str, name: &str) -> Command {
    println!("cargo::rerun-if-env-changed={variable}");
    let in_sbin = Some(Path::new("/usr/sbin").join(name)).filter(|path| path.exists());
    let chosen = env::var_os(variable).map(PathBuf::from).or(in_sbin);
    Command::new(chosen.unwrap_or_else(|| name.into()))
}

fn run(command: &mut Command) {
    match command.status() {
        Ok(status) if status.success() => {}
        outcome => panic!(
            "{command:?} failed ({outcome:?}).\n\
             Building the probes needs clang, bpftool and libbpf's headers; on Debian:\n    \
             sudo apt-get install clang bpftool libbpf-dev"
        ),
    }
}
