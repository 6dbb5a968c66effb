//! Keeps each device's curves in a profile of its own, in the agent's state.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ringtune_model::curve::Curve;
use ringtune_model::profile::{Entry, Machine};
use ringtune_model::{Direction, Key, KeySet, Policy, Profile, Regime, Source};

use super::Remarks;
use super::knee::Knee;
use super::store::escaped;

const PREFIX: &str = "device-";
/// As many as the probes follow.
const MOST_DEVICES: usize = 256;
const BLOCK_BYTES: u64 = 8192;

pub struct SavedCurves {
    folder: PathBuf,
    /// The knees in each device's file, rounded. A curve moves all the time, and these seldom.
    knees: BTreeMap<String, Vec<u32>>,
}

impl SavedCurves {
    /// Reads the profiles of devices in `folder`.
    pub fn open(folder: &Path, remarks: &mut Remarks) -> (Self, Vec<Curve>) {
        let files = fs::read_dir(folder).into_iter().flatten().flatten();
        let ours = files.filter(|file| file.file_name().to_string_lossy().starts_with(PREFIX));
        let load = |file: fs::DirEntry| remarks.load(&file.path(), "that device starts afresh");
        let profiles = ours.take(MOST_DEVICES).filter_map(load);
        let curves = profiles.flat_map(|profile| profile.curves).collect();
        let (folder, knees) = (folder.into(), BTreeMap::new());
        (Self { folder, knees }, curves)
    }

    /// Whether it has saved none.
    pub fn is_empty(&self) -> bool {
        self.knees.is_empty()
    }

    /// Saves the curves of each device whose knee is new. One failure stops no other.
    pub fn save(&mut self, curves: &[Curve]) -> Result<()> {
        let mut outcome = Ok(());
        for own in curves.chunk_by(|a, b| a.device == b.device) {
            let device = &own[0].device;
            let knees = own.iter().filter_map(Curve::knee);
            let knees: Vec<_> = knees.map(|knee| knee.round() as u32).collect();
            if knees.is_empty() || self.knees.get(device) == Some(&knees) {
                continue;
            }
            let path = self
                .folder
                .join(format!("{PREFIX}{}.toml", escaped(device)));
            match profile(own).save(path) {
                Ok(()) => drop(self.knees.insert(device.clone(), knees)),
                Err(error) => outcome = Err(error.into()),
            }
        }
        outcome
    }
}

/// One device's curves, and the policy of a lone reader of single blocks.
fn profile(curves: &[Curve]) -> Profile {
    let entry = Knee::new(curves.into())
        .room(BLOCK_BYTES)
        .known()
        .map(|depth| {
            let mut policy = Policy::INLINE;
            policy.depth = depth;
            let mut entry = Entry::new(Direction::Read, Regime::new(Source::Cold, 1), policy);
            entry.tried = Some(KeySet::from_iter([Key::Depth]));
            entry
        });
    let mut machine = Machine::detect(None);
    (machine.device, machine.block_size) = (Some(curves[0].device.clone()), Some(BLOCK_BYTES));
    let mut profile = Profile::new(machine, entry.into_iter().collect());
    profile.curves = curves.into();
    profile
}
