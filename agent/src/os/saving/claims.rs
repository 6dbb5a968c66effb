//! The paths that this command reads and writes, so that no output lands on another of them.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use ringtune_model::text;

use crate::os::usage;

static CLAIMS: Mutex<Claims> = Mutex::new(Claims {
    outputs: Vec::new(),
    spared: Vec::new(),
});

struct Claims {
    outputs: Vec<(&'static str, Place)>,
    spared: Vec<Place>,
}

/// A path, however it was spelled.
struct Place {
    path: PathBuf,
    /// The device and inode, if it exists.
    identity: Option<(u64, u64)>,
}

/// Keeps every output off these files, and out of these folders, which need not exist yet. Call it
/// before any work, on either side of opening the outputs.
pub fn spare(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
    let mut claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
    for path in paths {
        let spared = Place::of(path.as_ref());
        for (option, output) in &claims.outputs {
            keep_off(option, output, &spared)?;
        }
        claims.spared.push(spared);
    }
    Ok(())
}

/// Notes that `option` writes `path`, unless something else has a claim on it.
pub fn claim(option: &'static str, path: &Path) -> Result<()> {
    // Any number of outputs can go to a terminal, or to /dev/null.
    if fs::metadata(path).is_ok_and(|found| found.file_type().is_char_device()) {
        return Ok(());
    }
    let output = Place::of(path);
    let mut claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((other, _)) = claims.outputs.iter().find(|(_, place)| place.is(&output)) {
        return Err(usage::error(format!(
            "{other} and {option} would both write {}; give each a name of its own",
            text::path(path)
        )));
    }
    for spared in &claims.spared {
        keep_off(option, &output, spared)?;
    }
    claims.outputs.push((option, output));
    Ok(())
}

fn keep_off(option: &str, output: &Place, spared: &Place) -> Result<()> {
    let how = match () {
        _ if output.is(spared) => "over",
        _ if output.path.starts_with(&spared.path) => "inside",
        _ => return Ok(()),
    };
    Err(usage::error(format!(
        "{option} would write {how} {}, which this command works on; choose another name",
        text::path(&spared.path)
    )))
}

impl Place {
    fn of(path: &Path) -> Self {
        let resolved = fs::canonicalize(path).ok().or_else(|| {
            let folder = fs::canonicalize(super::folder(path)).ok()?;
            Some(folder.join(path.file_name()?))
        });
        let found = fs::metadata(path).ok();
        Self {
            path: resolved.unwrap_or_else(|| path.into()),
            identity: found.map(|found| (found.dev(), found.ino())),
        }
    }

    fn is(&self, other: &Self) -> bool {
        self.path == other.path || (self.identity.is_some() && self.identity == other.identity)
    }
}
