//! A device's rate and latency against its depth, with its knee and its present depth.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ringtune_model::curve::{Curve, Point};
use ringtune_model::{text, units};

use crate::theme::{FAINT, STRONG, THROUGHPUT, TIME};
use crate::widget::{self, figure};

/// The width of all but the two bars.
const WORDS: u16 = 40;

/// The curve of `device` that is in use, or else the one for its smallest requests.
pub fn of<'a>(curves: &'a [Curve], device: &str) -> Option<&'a Curve> {
    let own = curves.iter().filter(|curve| curve.device == device);
    own.min_by_key(|curve| curve.depth.is_none())
}

pub fn draw(curve: &Curve, area: Rect, buffer: &mut Buffer) {
    let size = units::size(curve.request_bytes as f64);
    let title = format!("curve of {} at {size}", text::excerpt(&curve.device));
    let knee = curve.knee().map_or("not reached".into(), units::count);
    let note = format!(
        "knee {knee} · depth {} · unloaded {}",
        figure(curve.depth, units::count),
        figure(curve.unloaded_ns(), units::time)
    );
    let inside = widget::panel(area, buffer, &title, &note);
    let nearest = |depth: Option<f64>| {
        let distance = |place: &usize| {
            (curve.points[*place].depth / depth.unwrap_or(1.0))
                .ln()
                .abs()
        };
        let places = 0..curve.points.len();
        depth.and(places.min_by(|a, b| distance(a).total_cmp(&distance(b))))
    };
    let (knee, now) = (nearest(curve.knee()), nearest(curve.depth));
    // Where rows are few, the marked points stay, and the others are evenly spread.
    let mut places = Vec::from_iter(0..curve.points.len());
    let step = places.len().div_ceil(inside.height.max(1).into()).max(1);
    places.sort_by_key(|&place| (![knee, now].contains(&Some(place)), place % step));
    places.truncate(inside.height.into());
    places.sort_unstable();

    let highest = |of: fn(&Point) -> f64| curve.points.iter().map(of).fold(0.0, f64::max);
    let (most_rate, most_ns) = (highest(|point| point.rate), highest(Point::latency_ns));
    let width = inside.width.saturating_sub(WORDS) / 2;
    let line = |place: usize| {
        let point = curve.points[place];
        let mut line = Line::from(vec![
            Span::styled("depth", FAINT),
            Span::raw(format!("{:>5} ", units::count(point.depth))),
            Span::raw(format!("{:>7}/s ", units::count(point.rate.round()))),
        ]);
        line.extend(widget::bar(point.rate / most_rate, width, THROUGHPUT));
        line.push_span(format!("{:>9} ", units::time(point.latency_ns())));
        line.extend(widget::bar(point.latency_ns() / most_ns, width, TIME));
        let marks = [(knee, " knee"), (now, " now")].into_iter();
        let marks = marks.filter(|(marked, _)| *marked == Some(place));
        line.extend(marks.map(|(_, word)| Span::styled(word, STRONG)));
        line
    };
    widget::lines(inside, buffer, places.into_iter().map(line));
}
