//! A block device's rate and latency against its depth, and the knee of that curve.

use serde::{Deserialize, Serialize};

/// Rates that are within this factor of each other count as equal.
const EQUAL: f64 = 1.1;
/// A curve is flat once this much more depth has given no more rate.
const FLAT_SPAN: f64 = 1.8;

/// What a device does with requests of about one size, from all of its users.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Curve {
    /// The kernel's name for the whole disk.
    pub device: String,
    /// The mean size of the requests.
    pub request_bytes: u64,
    /// By rising depth.
    pub points: Vec<Point>,
    /// The device's depth now, if it is busy with such requests.
    pub depth: Option<f64>,
}

/// What was measured at one depth.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// The mean number of requests at the device.
    pub depth: f64,
    /// Requests a second.
    pub rate: f64,
}

impl Point {
    /// Under this depth, requests seldom meet.
    pub const LONE: f64 = 1.5;

    /// The mean time of a request, by Little's law.
    pub fn latency_ns(&self) -> f64 {
        self.depth / self.rate * 1e9
    }
}

impl Curve {
    /// The latency of a lone request, if that has been seen.
    pub fn unloaded_ns(&self) -> Option<f64> {
        let lone = self.points.first().filter(|low| low.depth < Point::LONE);
        lone.map(Point::latency_ns)
    }

    /// The most requests a second that have been seen.
    pub fn highest_rate(&self) -> Option<f64> {
        self.points.iter().map(|point| point.rate).reduce(f64::max)
    }

    /// The least depth at which the highest rate was measured.
    pub fn least_full_depth(&self) -> Option<f64> {
        let highest = self.highest_rate()?;
        let mut points = self.points.iter();
        Some(points.find(|point| point.rate * EQUAL >= highest)?.depth)
    }

    /// The least depth that gives the highest rate, once more depth has been seen to give no more.
    pub fn knee(&self) -> Option<f64> {
        let full = self.least_full_depth()?;
        let below = self.points.iter().rfind(|point| point.depth < full);
        // At the latency of the point below, this depth would be enough.
        let enough = below.zip(self.highest_rate());
        let enough = enough.map_or(full, |(below, rate)| below.latency_ns() * rate / 1e9);
        (self.points.last()?.depth >= FLAT_SPAN * full).then_some(enough.min(full))
    }
}
