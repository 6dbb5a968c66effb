//! A file of noise, and what a correct run must say of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ringtune_tests::product;
use serde_json::Value;
use tempfile::TempDir;

pub const BLOCK: u64 = 8192;
pub const MIB: u64 = 1 << 20;

pub struct Data {
    pub folder: TempDir,
    pub path: PathBuf,
    pub bytes: u64,
    pub crc: String,
}

impl Data {
    pub fn new(bytes: u64) -> Self {
        let folder = product::scratch();
        let path = folder.path().join("data");
        let crc = product::noise_file(&path, bytes, bytes);
        Self {
            folder,
            path,
            bytes,
            crc,
        }
    }

    /// Saves another file beside the data.
    pub fn beside(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    /// The report of an unprobed run over the data.
    pub fn report(&self, options: &str) -> Value {
        report(&[&self.path], options)
    }
}

/// `ringtune run` with options that are separated by spaces.
pub fn run(paths: &[impl AsRef<Path>], options: &str) -> Command {
    let mut command = product::ringtune(["run"]);
    command
        .args(paths.iter().map(AsRef::as_ref))
        .args(options.split_whitespace());
    command
}

/// The report of an unprobed run.
pub fn report(paths: &[impl AsRef<Path>], options: &str) -> Value {
    product::json(run(paths, options).args(["--json", "--no-probes"]))
}

/// The number at a path such as `stream/ios`.
pub fn figure(report: &Value, path: &str) -> f64 {
    let found = report.pointer(&format!("/{path}")).and_then(Value::as_f64);
    found.unwrap_or_else(|| panic!("no number at {path} in {report}"))
}

/// The CRC-32 of `bytes` by gzip, which shares no code with the product.
pub fn gzip_crc(data: &Data, bytes: &[u8]) -> String {
    let path = data.beside("expected", bytes);
    let packed = product::succeed(Command::new("gzip").args(["-1c", &path])).stdout;
    let trailer = packed.last_chunk::<8>().unwrap();
    format!(
        "{:08x}",
        u32::from_le_bytes(*trailer.first_chunk().unwrap())
    )
}
