//! Builds requests.c, a small liburing program for `steer` to work on.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::product;

/// The built program, in a folder that also takes its data.
pub struct Requests(TempDir);

impl Requests {
    /// Links it with the shared liburing, unless the compiler's options say otherwise.
    pub fn build(options: &[&str]) -> Self {
        let folder = product::scratch();
        let mut cc = Command::new("cc");
        cc.args([
            "-O2",
            "-Wall",
            "-Werror",
            "-D_GNU_SOURCE",
            "-pthread",
            "-Wl,--as-needed,--export-dynamic-symbol=pgaio_closing_fd",
            "-o",
        ])
        .arg(folder.path().join("requests"))
        .arg(product::checkout().join("tests/src/postgres/requests.c"))
        .args(options)
        .arg("-luring");
        if let Err(error) = super::output(&mut cc) {
            panic!("not run: this needs a C compiler and liburing-dev: {error:#}");
        }
        Self(folder)
    }

    /// Its folder.
    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// Its command line for one of the modes that requests.c lists.
    pub fn arguments(&self, mode: &str, number: u32) -> [OsString; 4] {
        let program = self.folder().join("requests");
        [
            program.into(),
            mode.into(),
            self.folder().into(),
            number.to_string().into(),
        ]
    }
}
