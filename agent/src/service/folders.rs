//! The agent's folders: that of its socket and policy file, and that of its state.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use ringtune_model::text;

use super::trust;

/// Makes the folder of the socket and the policy file. Any that is sticky will do, such as /tmp.
pub fn make_socket_folder(folder: &Path) -> Result<()> {
    make_folder(folder).context("the socket's folder")
}

/// Makes the state folder, in which nobody else may even add a file.
pub fn make_state_folder(folder: &Path) -> Result<()> {
    make_folder(folder)
        .and_then(|()| trust::check_contents(folder))
        .context("the state folder")
}

/// Makes a folder, and any above it, that every user can pass through, whatever the umask.
/// One that another user could replace is refused.
fn make_folder(folder: &Path) -> Result<()> {
    trust::check_path(folder)?;
    let missing: Vec<_> = folder
        .ancestors()
        .take_while(|above| !above.exists())
        .collect();
    let open_up = |made: &&Path| fs::set_permissions(made, Permissions::from_mode(0o755));
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(folder)
        .and_then(|()| missing.iter().try_for_each(open_up))
        .with_context(|| {
            format!(
                "cannot make the folder {} (run with sudo, or choose --socket and --state)",
                text::path(folder)
            )
        })?;
    // In a sticky folder, another user may have been quicker.
    trust::check_path(folder)
}
