//! A histogram on a logarithmic axis.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ringtune_model::{Histogram, units};

use super::{column, excuse, panel, put};
use crate::theme::{self, FAINT};

/// What a histogram counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    Count,
    Blocks,
    Bytes,
    Time,
}

impl Scale {
    fn show(self, value: u64) -> String {
        match self {
            Self::Count | Self::Blocks => units::count(value as f64),
            Self::Bytes => units::size(value as f64),
            Self::Time => units::time(value as f64),
        }
    }

    /// [`Self::show`] at its shortest, for an axis: `8K`, `10us`.
    pub fn tick(self, value: u64) -> String {
        match self {
            Self::Count | Self::Blocks => value.to_string(),
            Self::Bytes | Self::Time => self.show(value).replace(' ', "").replace("iB", ""),
        }
    }

    /// The values that the axis always spans, so that it holds still from frame to frame.
    fn usual(self) -> (u64, u64) {
        match self {
            Self::Count | Self::Blocks => (1, 128),
            Self::Bytes => (4 << 10, 512 << 10),
            Self::Time => (1 << 9, 1 << 23),
        }
    }

    fn style(self) -> Style {
        match self {
            Self::Count => theme::DEPTH,
            Self::Blocks | Self::Bytes => theme::SIZE,
            Self::Time => theme::TIME,
        }
    }
}

/// The doubling that a value lies in. Zero has one of its own, below 1.
fn doubling(value: u64) -> i32 {
    value.checked_ilog2().map_or(-1, |log| log as i32)
}

/// A panel with a histogram and its quantiles, or with the reason that there is none.
pub fn histogram(
    area: Rect,
    buffer: &mut Buffer,
    title: &str,
    scale: Scale,
    values: Result<&Histogram, &str>,
) {
    let summarised = values.and_then(|values| {
        Ok((
            values,
            values.distribution().ok_or("none in this interval")?,
        ))
    });
    let (values, summary) = match summarised {
        Ok(found) => found,
        Err(why) => return excuse(panel(area, buffer, title, ""), buffer, why),
    };
    let note = format!(
        "p50 {} · p99 {}",
        scale.show(summary.p50),
        scale.show(summary.p99)
    );
    let [bars, axis] =
        panel(area, buffer, title, &note).layout(&Layout::vertical([Fill(1), Length(1)]));
    if bars.is_empty() {
        return;
    }

    let (low, high) = values
        .buckets()
        .fold(scale.usual(), |(low, high), (floor, _)| {
            (low.min(floor), high.max(floor))
        });
    let (low, doublings) = (doubling(low), f64::from(doubling(high) - doubling(low) + 1));
    // Counts and sizes come in powers of two, so only times are split more finely.
    let splits: &[f64] = if scale == Scale::Time {
        &[4.0, 2.0, 1.0]
    } else {
        &[1.0]
    };
    let width = f64::from(bars.width);
    let split = splits
        .iter()
        .copied()
        .find(|split| split * doublings <= width)
        .unwrap_or(width / doublings);
    let slots = (split * doublings).round() as u16;
    let slot_of = |value: u64| {
        let within = if value == 0 {
            0.0
        } else {
            value as f64 / 2_f64.powi(doubling(value)) - 1.0
        };
        let within = if split > 1.0 { within } else { 0.0 };
        (((f64::from(doubling(value) - low) + within) * split) as u16).min(slots - 1)
    };
    let pitch = bars.width / slots;
    let left = bars.x + (bars.width - pitch * slots) / 2;
    let thickness = if pitch >= 3 { pitch - 1 } else { pitch };

    let mut counts = vec![0.0; slots.into()];
    values
        .buckets()
        .for_each(|(floor, count)| counts[usize::from(slot_of(floor))] += count as f64);
    let tallest = counts.iter().copied().fold(0.0, f64::max);
    for (slot, count) in (0..).zip(counts) {
        column(
            Rect {
                x: left + slot * pitch,
                width: thickness,
                ..bars
            },
            buffer,
            count / tallest,
            &[scale.style()],
        );
    }

    let base: u64 = if scale == Scale::Time { 10 } else { 2 };
    let ticks = [0]
        .into_iter()
        .chain((0..).map_while(|power| base.checked_pow(power)));
    let ticks: Vec<_> = ticks
        .filter(|&tick| (low..=doubling(high)).contains(&doubling(tick)))
        .map(|tick| {
            let label = scale.tick(tick);
            let (middle, length) = (
                left + slot_of(tick) * pitch + thickness / 2,
                label.len() as u16,
            );
            let x = middle
                .saturating_sub(length / 2)
                .min(axis.right().saturating_sub(length));
            (x.max(axis.x), label)
        })
        .collect();
    // Every tick if they all fit, or else every second, and so on.
    let apart = |stride: &usize| {
        let kept = ticks.iter().step_by(*stride);
        kept.clone()
            .zip(kept.skip(1))
            .all(|((x, label), (next, _))| x + (label.len() as u16) < *next)
    };
    let stride = (1..).find(apart).unwrap_or(1);
    for (x, label) in ticks.iter().step_by(stride) {
        put(buffer, axis, *x, label, FAINT);
    }
}
