//! What the parts of an I/O cost, gathered from whichever slices show them.

use super::load::Load;

/// Times in nanoseconds, each about the least seen lately: page faults, queues and other programs
/// only ever add to them. Each is absent until a slice has shown it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Costs {
    /// Copying one block inline.
    pub(super) copy_ns: Option<f64>,
    /// The consumer's own work on one block.
    pub(super) work_ns: Option<f64>,
    /// What handing one I/O over costs the consumer.
    pub(super) hand_over_ns: Option<f64>,
    /// From a hand-over until an idle worker starts it.
    pub(super) dispatch_ns: Option<f64>,
    /// One I/O on the device.
    pub(super) device_ns: Option<f64>,
    /// A lone I/O of the stream's own size, as last gauged, where the device's knee is followed.
    pub(super) lone_ns: Option<f64>,
    /// Whether that device gives no more for a deeper queue.
    pub(super) is_capped: bool,
}

impl Costs {
    pub(super) fn learn(&mut self, load: &Load) {
        if load.ios == 0 {
            return;
        }
        let each = |total: Option<u64>| total.map(|total| load.per_io(total));
        let per_block = |ns: Option<f64>| ns.map(|ns| ns / load.blocks_per_io());
        if load.async_ios == 0 {
            lower(
                &mut self.copy_ns,
                per_block(load.probed.inline_ns.or(each(load.submit_ns))),
            );
            lower(&mut self.work_ns, per_block(each(load.work_ns())));
        } else if load.per_io(load.async_ios) > 0.95 {
            lower(&mut self.hand_over_ns, each(load.submit_ns));
        }
        lower(&mut self.dispatch_ns, load.probed.dispatch_ns);
        // Under a deep queue the device never shows its own time, so this one does not rise.
        self.device_ns = [self.device_ns, load.probed.device_ns]
            .into_iter()
            .flatten()
            .reduce(f64::min);
    }
}

/// Follows a fall at once and a rise slowly.
fn lower(least: &mut Option<f64>, latest: Option<f64>) {
    *least = latest
        .map(|latest| least.map_or(latest, |least| latest.min(least * 1.03 + 1.0)))
        .or(*least);
}
