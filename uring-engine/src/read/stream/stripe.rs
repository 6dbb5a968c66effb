//! Several files or devices, read as one.

use crate::{BlockId, Error, File};

/// The most members of a stripe, all of which can have a read in flight.
const MOST_MEMBERS: usize = 1024;

/// Files that take turns to hold a run of blocks, as the disks of a RAID 0 do.
///
/// Stream its blocks with [`StreamOptions::stripe`](crate::StreamOptions::stripe), and a row takes
/// as long as its slowest member rather than as long as all of them.
///
/// ```
/// use uring_engine::{Engine, StreamOptions, Stripe};
///
/// let (engine, folder) = (Engine::builder().build()?, tempfile::tempdir()?);
/// let mut members = Vec::new();
/// for member in 0..4 {
///     let path = folder.path().join(member.to_string());
///     std::fs::write(&path, [member; 8192])?;
///     members.push(engine.open(path)?);
/// }
/// let stripe = Stripe::new(members, 1)?;
/// let row = (0..stripe.row_blocks()).map(|number| stripe.block(number));
/// for (member, block) in (0..).zip(engine.stream(row, StreamOptions::new().stripe(&stripe))) {
///     assert_eq!(block?[0], member);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Stripe {
    members: Vec<File>,
    unit: u32,
    blocks: u64,
}

impl Stripe {
    /// Takes `unit_blocks` from each member in turn. Only the last row may be incomplete, and its
    /// members must be filled in order, so that no block is left out.
    pub fn new(members: Vec<File>, unit_blocks: u32) -> Result<Self, Error> {
        if !(1..=MOST_MEMBERS).contains(&members.len()) || unit_blocks == 0 {
            return Err(Error::Invalid(format!(
                "a stripe needs 1 to {MOST_MEMBERS} members and a unit of at least one block"
            )));
        }
        let blocks: u64 = members.iter().map(File::blocks).sum();
        let (unit, width) = (u64::from(unit_blocks), members.len() as u64);
        let (rows, rest) = (blocks / (unit * width), blocks % (unit * width));
        for (index, member) in (0..).zip(&members) {
            let due = rows * unit + rest.saturating_sub(index * unit).min(unit);
            if member.blocks() != due {
                return Err(Error::Invalid(format!(
                    "{} has {} blocks, but would have {due} in a stripe of {blocks} with a unit of \
                     {unit}; give members of one size that is a multiple of the unit",
                    ringtune_model::text::path(member.path()),
                    member.blocks(),
                )));
            }
        }
        Ok(Self {
            members,
            unit: unit_blocks,
            blocks,
        })
    }

    /// The blocks of all members together.
    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    /// The blocks in one row: a unit of every member.
    pub fn row_blocks(&self) -> u64 {
        u64::from(self.unit) * self.members.len() as u64
    }

    /// Where the stripe's block `number` is.
    pub fn block(&self, number: u64) -> BlockId {
        let (unit, width) = (u64::from(self.unit), self.members.len() as u64);
        let turn = number / unit;
        self.members[(turn % width) as usize].block(turn / width * unit + number % unit)
    }

    pub(super) fn shape(&self) -> (u32, u32) {
        (self.members.len() as u32, self.unit)
    }
}
