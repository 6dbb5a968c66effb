//! Refuses folders that another user could change. Steered programs run the library that is kept
//! there, and the agent believes the mode and the profiles.

use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Result, ensure};
use ringtune_model::text;
use rustix::process::geteuid;

/// Write access that an ACL grants shows in the group's bit.
const OTHERS_WRITE: u32 = 0o022;
const STICKY: u32 = 0o1000;
/// The kernel's own limit.
const MOST_LINKS: u32 = 40;
const REMEDY: &str = "mend that, or choose another folder with --state or --socket";

/// Checks that no other user can change where `path` leads, as far as it exists.
pub fn check_path(path: &Path) -> Result<()> {
    check_through(path, &mut 0)
}

fn check_through(path: &Path, links: &mut u32) -> Result<()> {
    for step in path.ancestors() {
        let Ok(found) = fs::symlink_metadata(step) else {
            continue;
        };
        check_owner(step, &found)?;
        if found.is_symlink() {
            *links += 1;
            ensure!(
                *links <= MOST_LINKS,
                "{} leads through too many links; {REMEDY}",
                text::path(step)
            );
            check_through(&step.with_file_name(fs::read_link(step)?), links)?;
        } else if found.mode() & STICKY == 0 {
            check_mode(step, &found)?;
        }
    }
    Ok(())
}

/// Checks that no other user can add to the state folder, or owns what the agent reads from it.
pub fn check_contents(folder: &Path) -> Result<()> {
    check_mode(folder, &fs::metadata(folder)?)?;
    for name in [
        "mode.toml",
        "preload.so",
        "profiles",
        "agent.rec",
        "agent.rec.1",
    ] {
        let path = folder.join(name);
        let Ok(found) = fs::symlink_metadata(&path) else {
            continue;
        };
        check_owner(&path, &found)?;
        if found.is_symlink() {
            check_path(&path)?;
        } else if found.mode() & OTHERS_WRITE != 0 {
            // It was saved under a lax umask.
            fs::set_permissions(&path, Permissions::from_mode(found.mode() & !OTHERS_WRITE))?;
        }
    }
    Ok(())
}

fn check_owner(path: &Path, found: &Metadata) -> Result<()> {
    let owner = found.uid();
    ensure!(
        owner == 0 || owner == geteuid().as_raw(),
        "another user ({owner}) owns {}, and so can write to it; {REMEDY}",
        text::path(path)
    );
    Ok(())
}

fn check_mode(path: &Path, found: &Metadata) -> Result<()> {
    ensure!(
        found.mode() & OTHERS_WRITE == 0,
        "other users can write to {}; {REMEDY}",
        text::path(path)
    );
    Ok(())
}
