//! Requests by size and depth, with the policy's thresholds drawn across them.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ringtune_model::frame::Subject;
use ringtune_model::kernel::{Cell, Path, Sum};
use ringtune_model::{Key, text, units};

use super::{probed, unfiltered};
use crate::Dashboard;
use crate::theme::{FAINT, HEAT, PLAIN, STRONG, TUNER};
use crate::widget::{self, Scale, percent, put};

/// The classes of the probes' table, which double from the first.
const SMALLEST_BYTES: u64 = 512;
const SIZES: u16 = 12;
const DEPTHS: u16 = 10;
const LABEL_WIDTH: u16 = 4;

/// The least share of the requests that each colour stands for, hottest first.
/// Below the last, a square is left unfilled.
const HEATS: [(f64, Style); 4] = [
    (0.5, HEAT[3]),
    (0.2, HEAT[2]),
    (0.05, HEAT[1]),
    (0.01, HEAT[0]),
];

/// The requests of one size and depth, whatever path they took.
#[derive(Clone, Copy, Default)]
struct Square {
    by_path: [f64; 4],
    latency: Sum,
}

impl Square {
    fn requests(&self) -> f64 {
        self.by_path.iter().sum()
    }

    /// A letter for each path that at least a tenth of them took, the commonest first.
    fn paths(&self) -> String {
        let mut paths: Vec<_> = self.by_path.iter().zip(['i', 'a', 'k', 'd']).collect();
        paths.sort_by(|one, other| other.0.total_cmp(one.0));
        paths
            .iter()
            .take(2)
            .filter(|(count, _)| **count >= self.requests() / 10.0)
            .map(|path| path.1)
            .collect()
    }
}

fn size_class(bytes: u64) -> u16 {
    ((bytes / SMALLEST_BYTES).max(1).ilog2() as u16).min(SIZES - 1)
}

fn depth_class(depth: u64) -> u16 {
    (depth.max(1).ilog2() as u16).min(DEPTHS - 1)
}

pub fn draw(dashboard: &Dashboard, area: Rect, buffer: &mut Buffer) {
    let Some(kernel) = probed(&dashboard.frame, area, buffer, "size x depth") else {
        return;
    };
    let subject = dashboard.subject();
    let mut squares = [[Square::default(); SIZES as usize]; DEPTHS as usize];
    let wanted = |cell: &&Cell| subject.is_none_or(|subject| subject.direction == cell.direction);
    for cell in kernel.table.iter().filter(wanted) {
        let square = &mut squares[usize::from(depth_class(cell.depth))]
            [usize::from(size_class(cell.size_bytes))];
        // A direct request needs no worker, but neither is it copied on the spot.
        let place = match cell.path {
            Path::Inline if cell.direct => 3,
            path => path as usize,
        };
        square.by_path[place] += cell.requests as f64;
        square.latency += cell.latency;
    }
    let total: f64 = squares.as_flattened().iter().map(Square::requests).sum();
    let what = subject.map_or("reads and writes".into(), |subject| {
        format!("{}s", subject.direction)
    });
    let inside = widget::panel(
        area,
        buffer,
        &unfiltered(&dashboard.frame, "size x depth"),
        &format!("share of {} {what}", units::count(total)),
    );

    let legend = legend(subject, inside.width);
    let tall = (inside.height.saturating_sub(3 + legend.len() as u16) / DEPTHS).max(1);
    let pitch = (inside.width - LABEL_WIDTH) / SIZES;
    let [_, head, grid, axis, _, key] = inside.layout(&Layout::vertical([
        Fill(1),
        Length(1),
        Length(DEPTHS * tall + 1),
        Length(1),
        Fill(1),
        Length(legend.len() as u16),
    ]));
    let policy = subject.map(Subject::held_policy);
    let deep = policy
        .and_then(|policy| policy.async_depth)
        .map(|depth| depth_class(depth.into()));
    let large = subject.and_then(|subject| {
        Some(size_class(
            subject
                .block_bytes
                .saturating_mul(subject.held_policy().async_blocks?.into()),
        ))
    });
    // Each class has a gutter to its left, and the depth threshold has a row of its own.
    let gutter = |size: u16| grid.x + LABEL_WIDTH + size * pitch;
    let top = |depth: u16| {
        grid.y + (DEPTHS - 1 - depth) * tall + u16::from(deep.is_none_or(|deep| depth < deep))
    };
    let line = |y: u16| Rect {
        y,
        height: 1,
        ..grid
    };

    put(buffer, head, head.x, "depth", FAINT);
    for size in 0..SIZES {
        let label = Scale::Bytes.tick(SMALLEST_BYTES << size);
        put(
            buffer,
            axis,
            gutter(size) + 1,
            &format!("{label:^0$}", usize::from(pitch - 1)),
            FAINT,
        );
    }
    put(buffer, axis, axis.x, "size", FAINT);
    for (depth, row) in (0..).zip(&squares) {
        put(
            buffer,
            line(top(depth) + (tall - 1) / 2),
            grid.x,
            &format!("{:>3}", 1 << depth),
            FAINT,
        );
        for (size, square) in (0..).zip(row) {
            paint(
                square,
                total,
                Rect::new(gutter(size) + 1, top(depth), pitch - 1, tall),
                buffer,
            );
        }
    }

    // Requests above or to the right of the line are eligible for a worker.
    let floor = deep.map(|deep| top(deep) + tall);
    let wall = large.map(gutter);
    if let Some(y) = floor {
        put(
            buffer,
            line(y),
            gutter(0),
            &"━".repeat((wall.unwrap_or(gutter(SIZES)) - gutter(0)).into()),
            TUNER,
        );
    }
    if let Some(x) = wall {
        for y in floor.unwrap_or(grid.y)..grid.bottom() {
            put(
                buffer,
                line(y),
                x,
                if Some(y) == floor { "┓" } else { "┃" },
                TUNER,
            );
        }
    }
    widget::lines(key, buffer, legend);
}

fn paint(square: &Square, total: f64, area: Rect, buffer: &mut Buffer) {
    let width = usize::from(area.width);
    let mut rows = area.rows().skip(usize::from(area.height - 1) / 2);
    if square.requests() == 0.0 {
        return rows
            .take(1)
            .for_each(|row| put(buffer, row, row.x, &format!("{:^width$}", "·"), FAINT));
    }
    let share = square.requests() / total;
    let heat = HEATS.iter().find(|(least, _)| share + 0.005 >= *least);
    let style = heat.map_or(PLAIN, |heat| heat.1.reversed());
    buffer.set_style(area, style);
    let first = format!(
        "{}{}{}",
        percent(share),
        if width > 4 + square.paths().len() {
            " "
        } else {
            ""
        },
        square.paths()
    );
    let first = if first.len() > width {
        first.replace('%', "")
    } else {
        first
    };
    let second = square.latency.mean().map(units::time).unwrap_or_default();
    let second = if second.len() > width {
        String::new()
    } else {
        second
    };
    for (text, row) in [first, second].into_iter().zip(&mut rows) {
        put(buffer, row, row.x, &format!("{text:^width$}"), style);
    }
}

fn legend(subject: Option<&Subject>, width: u16) -> Vec<Line<'static>> {
    let mut paths = Line::default();
    for (letter, meaning) in [
        ("i", "inline"),
        ("d", "direct"),
        ("a", "forced async"),
        ("k", "fallback"),
    ] {
        paths.extend([
            Span::styled(letter, STRONG),
            Span::styled(format!(" {meaning}  "), FAINT),
        ]);
    }
    for (least, heat) in HEATS.into_iter().rev() {
        paths.push_span(Span::styled(
            format!(" ≥{} ", percent(least)),
            heat.reversed(),
        ));
    }
    paths.extend((width > 110).then(|| Span::styled("  times are mean latencies", FAINT)));
    let Some(policy) = subject.map(Subject::held_policy) else {
        return vec![paths];
    };
    let other = subject.filter(|subject| !subject.is_own());
    let owner = other.map_or(String::new(), |it| {
        format!(", for {}", text::excerpt(&it.name))
    });
    let keys = [Key::AsyncBlocks, Key::AsyncDepth, Key::AsyncShare]
        .map(|key| format!("{key}={}", policy.get(key)))
        .join(", ");
    let rule = match policy.async_blocks.or(policy.async_depth) {
        Some(_) => "Buffered I/O above or right of the line may go to a worker",
        None => "No I/O is forced to a worker, so there is no line",
    };
    let mut lines = vec![paths];
    lines.extend(widget::hanging(
        vec![Span::styled("━┓ ", TUNER)],
        &format!("{rule}: {keys}{owner}."),
        width,
        PLAIN,
    ));
    lines
}
