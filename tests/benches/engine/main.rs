//! The engine's benchmarks. Name some of `hit`, `stripe` and `placement`, or none for all.

mod hit;
mod placement;
mod stripe;
mod usage;

use anyhow::Result;
use ringtune_tests::pairs;

fn main() -> Result<()> {
    // As `ringtune run` does: this program has no ring of its own.
    uring_engine::keep_worker_caps();
    if pairs::wanted("hit") {
        hit::run()?;
    }
    if pairs::wanted("stripe") {
        stripe::run()?;
    }
    if pairs::wanted("placement") {
        placement::run()?;
    }
    Ok(())
}
