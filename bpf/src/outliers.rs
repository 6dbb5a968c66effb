//! Single requests that were slow, or are still outstanding.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use ringtune_model::kernel::{Outlier, Path};

use crate::layout::{self, FLOW_APART, HELD, Plain, TRACKED_REQUEST};
use crate::load::{share, take};
use crate::rings::Rings;
use crate::shared::Shared;
use crate::{Error, names};

pub struct Outliers {
    ended: RingBuf<MapData>,
    tracked: Shared<layout::Tracked>,
    slow_ns: u64,
    attached_ns: u64,
}

impl Outliers {
    pub fn open(ebpf: &mut Ebpf, slow_ns: u64, attached_ns: u64) -> Result<Self, Error> {
        let (ended, tracked) = (take(ebpf, "rt_outliers")?, share(ebpf, "rt_tracked")?);
        Ok(Self {
            ended,
            tracked,
            slow_ns,
            attached_ns,
        })
    }

    /// The slow requests that have ended since the last call, at most `limit` of them.
    pub fn take_ended(&mut self, rings: &Rings, limit: usize) -> Vec<Outlier> {
        let mut found = Vec::new();
        for _ in 0..limit {
            let Some(event) = self
                .ended
                .next()
                .and_then(|item| layout::Outlier::from_bytes(&item))
            else {
                break;
            };
            let mut outlier = self.describe(&event.request, event.ended_ns.load(Relaxed), rings);
            outlier.result = Some(event.result.load(Relaxed).cast_signed());
            found.push(outlier);
        }
        found
    }

    pub fn outstanding(&self, rings: &Rings, now_ns: u64) -> Vec<Outlier> {
        let overdue = |request: &&layout::Tracked| {
            request.key.load(Acquire) & HELD != 0
                && request.kind.load(Relaxed) == TRACKED_REQUEST
                && request.flow.load(Relaxed) != FLOW_APART
                && request.weight.load(Acquire) != 0
                && now_ns.saturating_sub(request.begun_ns.load(Relaxed)) >= self.slow_ns
        };
        let found = self.tracked.iter().filter(overdue);
        let found = found.map(|request| self.describe(request, now_ns, rings));
        // A slot may have passed to a new request between the two looks.
        found
            .filter(|outlier| outlier.latency_ns >= self.slow_ns)
            .collect()
    }

    fn describe(&self, request: &layout::Tracked, until_ns: u64, rings: &Rings) -> Outlier {
        let ring = request.ring_id.load(Relaxed);
        let (pid, name) = rings
            .owner(request.ring.load(Relaxed).into(), ring)
            .unwrap_or_default();
        let [begun, queued, started, served] = [
            &request.begun_ns,
            &request.queued_ns,
            &request.started_ns,
            &request.served_ns,
        ]
        .map(|stamp| stamp.load(Relaxed));
        Outlier {
            at_ns: begun.saturating_sub(self.attached_ns),
            ring,
            pid,
            name,
            operation: names::opcode(request.opcode.load(Relaxed).into()),
            path: Path::ALL[usize::from(request.path.load(Relaxed)) % Path::ALL.len()],
            fd: request.fd.load(Relaxed).cast_signed().into(),
            offset: request.offset.load(Relaxed).cast_signed(),
            size_bytes: request.length.load(Relaxed).into(),
            latency_ns: until_ns.saturating_sub(begun),
            dispatch_ns: (queued != 0 && started != 0).then(|| started.saturating_sub(queued)),
            reap_ns: (served != 0).then(|| until_ns.saturating_sub(served)),
            result: None,
        }
    }
}
