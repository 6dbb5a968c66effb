//! The checks of whether programs were started with the steering library.

use std::path::Path;

use super::Item;
use crate::steer::expected::Expected;
use crate::steer::loaded::Loaded;

/// An item for each program that the agent of `state` has steered, and that now runs without the
/// library. Only the agent's user can read that.
pub fn gone(state: &Path) -> Vec<Item> {
    let expected = Expected::new(state);
    // The agent tells of a file that is damaged.
    let _ = expected.load();
    let gone = expected.gone().into_iter();
    gone.map(|gone| Item::new("steering", gone.to_string()).limited(true, &gone.remedy()))
        .collect()
}

/// There is none for a process that steering could not reach in any case.
pub fn of_process(pid: u32) -> Option<Item> {
    let loaded = Loaded::by(pid)?;
    let detail = match &loaded {
        Loaded::Policy(path) => format!("it has the library, and follows {path}"),
        Loaded::Library => "it has the library, and has not found its policy file yet".into(),
        _ => format!("not steered: it was started without {}", loaded.lacks()?),
    };
    Some(Item::new("process steering", detail).limited(
        !loaded.is_steerable(),
        "To have it steered, restart it with the variables of `ringtune agent --environment`, or under `ringtune steer`.",
    ))
}
