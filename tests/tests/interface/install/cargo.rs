//! `cargo install --git`, and `uring-engine` as a git dependency.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use ringtune_tests::product::{checkout, noise_file, program, require_root, scratch, succeed};
use tempfile::TempDir;

/// A git repository of the checkout as it stands, and a build folder for what is built from it.
struct Source {
    repository: TempDir,
    target: TempDir,
}

impl Source {
    fn new() -> Self {
        let repository = scratch();
        let git = |arguments: &[&str]| {
            let mut git = Command::new("git");
            git.current_dir(checkout())
                .env("GIT_DIR", repository.path().join(".git"))
                .env("GIT_WORK_TREE", checkout())
                .env("GIT_CONFIG_GLOBAL", "/dev/null")
                .env_remove("GIT_INDEX_FILE");
            git.args(["-c", "user.name=test", "-c", "user.email=test@localhost"]);
            succeed(git.args(arguments));
        };
        git(&["init"]);
        git(&["add", "--all"]);
        git(&["commit", "--message", "The checkout"]);

        // Other people's crates are linked in from this build, which saves minutes. Ours come from
        // git, so cargo takes them for new crates and builds them from nothing.
        let target = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (built, seeded) = (program("ringtune"), target.path().join("debug"));
        fs::create_dir(&seeded).unwrap();
        for (how, part) in [("-al", "deps"), ("-a", "build"), ("-a", ".fingerprint")] {
            let part = built.with_file_name(part);
            succeed(Command::new("cp").arg(how).arg(part).arg(&seeded));
        }
        Self { repository, target }
    }

    fn url(&self) -> String {
        format!("file://{}", self.repository.path().display())
    }

    fn cargo(&self, folder: &Path) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .current_dir(folder)
            .env("CARGO_TARGET_DIR", self.target.path())
            .env_remove("CARGO_NET_OFFLINE");
        cargo
    }
}

impl Drop for Source {
    /// Removes cargo's own copies of the repository, which it names after it.
    fn drop(&mut self) {
        let usual = || Some(env::home_dir()?.join(".cargo"));
        let Some(home) = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(usual) else {
            return;
        };
        let name = self.repository.path().file_name().unwrap_or_default();
        let prefix = format!("{}-", name.display());
        for cache in ["git/db", "git/checkouts"] {
            let copies = fs::read_dir(home.join(cache)).into_iter().flatten();
            for copy in copies.flatten() {
                if copy.file_name().to_string_lossy().starts_with(&prefix) {
                    let _ = fs::remove_dir_all(copy.path());
                }
            }
        }
    }
}

#[test]
fn cargo_installs_from_git_a_binary_that_needs_none_of_its_source() {
    require_root();
    let (source, home) = (Source::new(), scratch());
    let mut install = source.cargo(home.path());
    install.args(["install", "--debug", "--locked", "--git", &source.url()]);
    succeed(install.arg("--root").arg(home.path()).arg("ringtune"));
    drop(source);

    let mut ringtune = Command::new(home.path().join("bin/ringtune"));
    ringtune.env_clear().env("PATH", "/nonexistent");
    ringtune.current_dir(home.path());
    super::assert_does_the_main_job(ringtune, home.path());
}

const EMBEDDER: &str = r#"
use uring_engine::{Engine, StreamOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let engine = Engine::builder().build()?;
    let file = engine.open("data")?;
    let mut sum = 0;
    for block in engine.stream(file.all_blocks(), StreamOptions::new()) {
        sum += block?.iter().map(|byte| u64::from(*byte)).sum::<u64>();
    }
    println!("{sum}");
    Ok(())
}
"#;

#[test]
fn a_new_project_builds_the_engines_examples_from_git_without_clang_or_the_bpf_toolchain() {
    let (source, project) = (Source::new(), scratch());
    let path = |name| project.path().join(name);
    let manifest = format!(
        "[package]\nname = 'embedder'\nedition = '2024'\n\
         [dependencies]\nuring-engine = {{ git = '{}' }}\n\
         crc32fast = '1'\ntokio = {{ version = '1', features = ['macros', 'net', 'rt'] }}\n\
         [profile.dev]\ndebug = false\n",
        source.url()
    );
    fs::create_dir(path("src")).unwrap();
    fs::write(path("Cargo.toml"), manifest).unwrap();
    fs::write(path("src/main.rs"), EMBEDDER).unwrap();
    let examples = checkout().join("uring-engine/examples");
    succeed(
        Command::new("cp")
            .arg("-r")
            .arg(examples)
            .arg(project.path()),
    );
    // The versions that are built already.
    fs::copy(checkout().join("Cargo.lock"), path("Cargo.lock")).unwrap();
    noise_file(&path("data"), 1_000_001, 3);

    let cargo = |arguments: &[&str]| {
        let mut cargo = source.cargo(project.path());
        for tool in ["CC", "CLANG", "CLANG_PATH", "LIBCLANG_PATH", "BPFTOOL"] {
            cargo.env(tool, "/bin/false");
        }
        succeed(cargo.args(arguments)).stdout
    };
    cargo(&["build", "--examples"]);
    let printed = String::from_utf8(cargo(&["run"])).unwrap();
    let data = fs::read(path("data")).unwrap();
    let sum: u64 = data.into_iter().map(u64::from).sum();
    assert_eq!(printed.trim(), sum.to_string());

    let locked = fs::read_to_string(path("Cargo.lock")).unwrap();
    assert!(locked.contains(&source.url()));
    for unwanted in [
        "ringtune-bpf",
        "aya",
        "ratatui",
        "bindgen",
        "clang-sys",
        "cc",
    ] {
        assert!(!locked.contains(&format!("\"{unwanted}\"")), "{unwanted}");
    }
}
