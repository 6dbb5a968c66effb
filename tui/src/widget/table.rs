//! A table that drops its last columns when the terminal is narrow.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::fit;
use crate::theme::{CHOSEN, FAINT, STRONG};

/// A column's title and width, and how to write a row's cell in it.
pub struct Column<'a, Row>(pub &'a str, pub u16, pub &'a dyn Fn(&Row) -> String);

/// Draws `rows`, scrolled so that the `chosen` one shows. The first column holds names: it is set
/// left, and takes some of the spare width.
pub fn table<Row>(
    area: Rect,
    buffer: &mut Buffer,
    columns: &[Column<Row>],
    rows: &[Row],
    chosen: Option<usize>,
) {
    let Some(head) = area.rows().next() else {
        return;
    };
    let room = usize::from(area.height - 1);
    let skipped = chosen.map_or(0, |chosen| (chosen + 1).saturating_sub(room));
    let shown = || {
        rows.iter()
            .enumerate()
            .skip(skipped)
            .zip(area.rows().skip(1))
    };
    let ends = columns.iter().scan(0, |end, column| {
        *end += column.1 + 1;
        Some(*end - 1)
    });
    let (fitting, used) = ends
        .take_while(|end| *end <= area.width)
        .fold((0, 0), |(count, _), end| (count + 1, end));
    let air = ((area.width - used) / fitting.max(1)).min(4);
    let mut x = area.x;
    for (index, Column(title, width, cell)) in columns.iter().take(fitting.into()).enumerate() {
        let width = width
            + air
            + if index == 0 {
                (area.width - used - air * fitting).min(16)
            } else {
                0
            };
        let mut write = |line: Line, row: Rect| {
            let line = if index == 0 {
                line
            } else {
                line.right_aligned()
            };
            fit(Rect { x, width, ..row }, buffer, line);
        };
        write(
            Line::styled(
                *title,
                if title.ends_with(['▾', '▴']) {
                    STRONG
                } else {
                    FAINT
                },
            ),
            head,
        );
        shown().for_each(|((_, row), place)| write(Line::raw(cell(row)), place));
        x += width + 1;
    }
    if let Some((_, place)) = shown().find(|((index, _), _)| Some(*index) == chosen) {
        buffer.set_style(place, CHOSEN);
    }
}
