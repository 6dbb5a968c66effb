//! The tuner against fixed policies and fio, interleaved.

pub mod cell;
mod changing;
mod claim;
pub mod measurement;
pub mod plot;
pub mod report;
pub mod rig;
pub mod samples;
mod search;
mod target;

/// What `--cells` calls the load that changes phase.
pub const CHANGING: &str = "changing";

/// Not a number, if there are no values.
fn geometric_mean(values: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| {
        (count + 1.0, sum + value.ln())
    });
    (sum / count).exp()
}
