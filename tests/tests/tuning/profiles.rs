//! Showing, comparing, exporting and saving profiles.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ringtune_tests::product::{self, ringtune};
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use tempfile::TempDir;

const VERSION_1: &str = include_str!("../../../model/tests/profile-v1.toml");

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(product::scratch())
    }

    fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    /// `ringtune run` on a small file.
    fn run(&self, option: &str, profile: &Path) -> Command {
        let mut command = ringtune(["run", "--no-probes", "--json", option]);
        command
            .arg(profile)
            .arg(self.file("data", vec![7; 1 << 20]));
        command
    }
}

fn profile(action: &str, path: &Path) -> Command {
    let mut command = ringtune(["profile", action]);
    command.arg(path);
    command
}

fn text(command: &mut Command) -> String {
    String::from_utf8(product::succeed(command).stdout).unwrap()
}

#[test]
fn a_profile_as_editors_save_it_shows_as_the_clean_one_does() {
    let folder = Folder::new();
    let clean = text(&mut profile("show", &folder.file("clean", VERSION_1)));
    for part in [
        "read.direct-run1-slow",
        "depth=128",
        "2.70x (2.50 to 2.90)",
        "nvme0n1p2",
    ] {
        assert!(clean.contains(part), "no {part} in:\n{clean}");
    }
    let utf16 = format!("\u{feff}{VERSION_1}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let spaced = VERSION_1
        .replace('\n', "  \n\n\t")
        .replace("depth =", "Depth\t=\u{a0}");
    for saved in [
        format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n")).into_bytes(),
        spaced.into_bytes(),
        utf16,
    ] {
        assert_eq!(
            text(&mut profile("show", &folder.file("saved", saved))),
            clean
        );
    }
}

#[test]
fn a_bad_profile_is_refused_with_its_cause() {
    let folder = Folder::new();
    let mistakes = [
        (
            VERSION_1.replace("\ndepth = 128", "\ndeph = 128"),
            "line 16: unknown key `deph`; the nearest valid one is `depth`",
        ),
        (
            VERSION_1.replace("\ndepth = 128", "\ndepth = 5000"),
            "from 1 to 1024",
        ),
        (
            VERSION_1.replace("version = 1", "version = 3"),
            "use a newer ringtune",
        ),
        (VERSION_1[..VERSION_1.len() / 2].into(), "cut off"),
    ];
    for (contents, cause) in mistakes {
        let path = folder.file("bad.toml", contents);
        for mut command in [profile("show", &path), folder.run("--start-from", &path)] {
            let said = product::refusal(&mut command);
            assert!(said.contains(cause) && said.contains("bad.toml"), "{said}");
        }
    }
}

#[test]
fn a_diff_names_what_changed_and_nothing_else() {
    let folder = Folder::new();
    let old = folder.file("old", VERSION_1);
    let new = folder.file(
        "new",
        VERSION_1
            .replace("\ndepth = 128", "\ndepth = 64")
            .replace("cpus = 8", "cpus = 2"),
    );
    assert_eq!(
        text(profile("diff", &old).arg(&new)),
        "machine: cpus 8 → 2\nread.direct-run1-slow: depth 128 → 64\n"
    );
    assert_eq!(
        text(profile("diff", &old).arg(&old)),
        "The policies are the same.\n"
    );
}

#[test]
fn a_profile_from_another_machine_gets_a_warning() {
    let folder = Folder::new();
    let (foreign, own) = (folder.file("foreign", VERSION_1), folder.file("own", ""));
    product::succeed(&mut folder.run("--save-profile", &own));
    for option in ["--policy", "--start-from"] {
        let warnings = |path| product::json(&mut folder.run(option, path))["warnings"].to_string();
        assert!(warnings(&foreign).contains("cpu Example CPU →"), "{option}");
        assert_eq!(warnings(&own), "[]", "{option}");
    }
}

#[test]
fn fio_runs_the_exported_jobs() {
    let folder = Folder::new();
    let (source, data) = (
        folder.file("profile", VERSION_1),
        folder.0.path().join("data"),
    );
    product::noise_file(&data, 32 << 20, 1);
    for (regime, depth, size) in [
        ("direct-run1-slow", "128", "8192"),
        ("cached-seq-heavy", "8", "262144"),
    ] {
        let job = text(
            profile("export", &source)
                .args(["--format=fio", "--regime", regime, "--fio-file"])
                .arg(&data),
        );
        assert!(
            job.contains("cannot express")
                && job.contains("#   workers")
                && job.contains("\nfadvise_hint=0\n"),
            "{job}"
        );
        let report = product::json(
            Command::new("fio")
                .args(["--readonly", "--output-format=json"])
                .arg(folder.file("job.fio", job)),
        );
        let job = &report["jobs"][0];
        assert_eq!(
            [&job["job options"]["iodepth"], &job["job options"]["bs"]],
            [depth, size]
        );
        assert!(
            job["error"] == 0 && job["read"]["io_bytes"].as_u64().unwrap() > 0,
            "{job}"
        );
    }
}

#[test]
fn saving_never_replaces_a_file_that_is_no_profile() {
    let folder = Folder::new();
    let notes = folder.file("notes", "mine");
    assert!(
        product::refusal(&mut folder.run("--save-profile", &notes)).contains("not a valid profile")
    );
    assert_eq!(fs::read_to_string(notes).unwrap(), "mine");
}

#[test]
fn a_save_to_a_full_disk_leaves_the_old_profile_whole() {
    let disk = SlowDisk::builder()
        .size(32 << 20)
        .filesystem(Filesystem::Ext4)
        .start()
        .unwrap();
    let old = disk.dir().join("profile.toml");
    fs::write(&old, VERSION_1).unwrap();
    // A large write can stop short of the last blocks, which small ones then take.
    for (bytes, files) in [(32 << 20, 0..1), (4096, 1..1000)] {
        assert!(
            files
                .map(|name| fs::write(disk.dir().join(name.to_string()), vec![1; bytes]))
                .any(|written| written.is_err())
        );
        rustix::fs::syncfs(fs::File::open(disk.dir()).unwrap()).unwrap();
    }
    let said = product::refusal(&mut Folder::new().run("--save-profile", &old));
    assert!(
        said.contains("profile.toml") && said.contains("No space"),
        "{said}"
    );
    assert_eq!(fs::read_to_string(old).unwrap(), VERSION_1);
}

fn export(path: &Path, options: &str) -> String {
    text(profile("export", path).args(options.split(' ')))
}

#[test]
fn a_run_with_no_trial_exports_no_setting() {
    let folder = Folder::new();
    let saved = folder.file("profile", "");
    let mut run = folder.run("--save-profile", &saved);
    let report = product::json(run.arg("--policy=inline"));
    assert_eq!(report["tuner"].get("gain"), Some(&serde_json::Value::Null));
    let settings = export(&saved, "--format=postgresql");
    assert!(
        settings.lines().all(|line| line.starts_with('#')),
        "{settings}"
    );
    for key in ["depth", "combine"] {
        assert!(
            settings.contains(&format!("{key} was never tried")),
            "{settings}"
        );
    }
}

#[test]
fn an_export_is_for_the_busiest_load_and_marks_a_pin() {
    let folder = Folder::new();
    let saved = folder.file("profile", VERSION_1);
    product::succeed(
        folder
            .run("--save-profile", &saved)
            .args(["--set=depth=24", "--duration=200ms"]),
    );
    let settings = export(&saved, "--format=postgresql");
    for part in [
        "from the ringtune policy read.cached-seq",
        "--regime: read.direct-run1-slow",
        "effective_io_concurrency = 24 ",
        "pinned by hand",
    ] {
        assert!(settings.contains(part), "no {part} in:\n{settings}");
    }
    assert!(export(&saved, "--format=fio").contains("depth 24 (pinned by hand"));
    assert!(text(&mut profile("show", &saved)).contains("pinned      depth\n"));
}

#[test]
fn an_export_says_what_depth_a_default_server_will_hold() {
    let folder = Folder::new();
    let saved = folder.file("profile", VERSION_1);
    let scattered = export(&saved, "--format=postgresql");
    for part in [
        "depth of 64, not 128",
        "shared_buffers of 174MB",
        "io_max_concurrency = 128",
    ] {
        assert!(scattered.contains(part), "no {part} in:\n{scattered}");
    }
    let saved = folder.file("cold", VERSION_1.replace("cached-seq-heavy", "direct-seq"));
    let long = export(&saved, "--format=postgresql --regime=direct-seq");
    assert!(
        long.contains("depth of 2, not 8: a backend may pin 94"),
        "{long}"
    );
}

#[test]
fn a_slow_disk_has_its_gain_and_latency_reported_and_is_never_called_fast() {
    let disk = SlowDisk::builder()
        .size(128 << 20)
        .filesystem(Filesystem::Ext4)
        .delay(std::time::Duration::from_millis(1))
        .start()
        .unwrap();
    let (folder, data) = (Folder::new(), disk.dir().join("data"));
    product::noise_file(&data, 64 << 20, 1);
    let saved = folder.file("profile", "");
    let run = |options: &str| {
        let mut command = ringtune(["run", "--no-probes", "--json"]);
        command.args(options.split(' ')).arg("--save-profile");
        product::json(command.arg(&saved).arg(&data))
    };
    run("--evict");
    // Each change of policy starts the measurement again, so a run may end without a figure.
    let gain = [4, 8, 16].into_iter().find_map(|seconds| {
        let report = run(&format!("--workload=random --direct --duration={seconds}s"));
        Some(report["tuner"]["gain"].clone()).filter(|gain| !gain.is_null())
    });
    let gain = gain.expect("no gain was measured");
    let [low, ratio, high] = ["low", "ratio", "high"].map(|key| gain[key].as_f64().unwrap());
    assert!(
        low <= ratio && ratio <= high && gain["at_ns"].as_u64() > Some(0),
        "{gain}"
    );
    assert_eq!(gain["against"]["depth"], 16);
    let shown = text(&mut profile("show", &saved));
    assert!(
        shown.contains("a lone I/O took") && !shown.contains("fast"),
        "{shown}"
    );
}
