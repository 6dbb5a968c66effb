//! The extension under the agent, against the extension alone.

use anyhow::Result;
use ringtune_tests::service::Agent;

use crate::queries::SCATTERED;
use crate::rig::{Disk, HINTED, Rig, Rival};
use crate::{capped, cold};

pub fn measure(rig: &Rig) -> Result<()> {
    let agent = Agent::running("");
    let socket = agent.path("agent.sock");
    let with_agent = Rival {
        name: "with the agent",
        settings: format!("ringtune.agent_socket = '{}'", socket.display()).leak(),
        ..HINTED
    };
    // In this order, the agent has a knee to unlearn.
    capped::measure(rig, [HINTED, with_agent])?;
    cold(rig, Disk::Slow, SCATTERED, &[with_agent, HINTED]);
    Ok(())
}
