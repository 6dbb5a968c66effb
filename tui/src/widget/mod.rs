//! The pieces that views are made of. None knows about frames.

mod chart;
mod histogram;
mod point;
mod table;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Padding, Widget};

use crate::theme::{FAINT, PLAIN, STRONG};
pub use chart::{chart, chart_columns, whole_chart};
pub use histogram::{Scale, histogram};
pub use point::{Latency, Point};
pub use table::{Column, table};

/// Stands for a figure that was not measured.
pub const ABSENT: &str = "–";

/// A figure as `show` writes it, or [`ABSENT`].
pub fn figure(value: Option<f64>, show: impl Fn(f64) -> String) -> String {
    value.map_or(ABSENT.into(), show)
}

/// `part` of `whole`, unless there is no whole.
pub fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| (part as f64 / whole as f64).min(1.0))
}

/// A share from 0 to 1, such as `42%`. What is there never reads as nothing.
pub fn percent(share: f64) -> String {
    match share > 0.0 && share < 0.005 {
        true => "<1%".into(),
        false => format!("{:.0}%", 100.0 * share),
    }
}

/// A framed box. The note goes to the right of the title, less as many of its ` · ` parts as
/// there is no room for. Returns the inside.
pub fn panel(area: Rect, buffer: &mut Buffer, title: &str, note: &str) -> Rect {
    let title = Line::styled(format!(" {title} "), STRONG.not_dim());
    let room = usize::from(area.width).saturating_sub(title.width() + 4);
    let ends = note
        .match_indices(" · ")
        .map(|(end, _)| end)
        .chain([note.len()]);
    let fitting = ends
        .map(|end| &note[..end])
        .take_while(|start| Span::raw(*start).width() <= room);
    let note = fitting.last().unwrap_or_default();
    let mut block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(FAINT)
        .padding(Padding::horizontal(1))
        .title(title);
    if !note.is_empty() {
        block = block.title(Line::styled(format!(" {note} "), PLAIN.not_dim()).right_aligned());
    }
    let inside = block.inner(area);
    block.render(area, buffer);
    inside
}

/// A [`panel`] over the middle of `area`, with room inside for `width` by `height`.
pub fn popup(area: Rect, buffer: &mut Buffer, title: &str, (width, height): (u16, u16)) -> Rect {
    let area = area.centered(
        Constraint::Length(width + 4),
        Constraint::Length(height + 2),
    );
    Clear.render(area, buffer);
    panel(area, buffer, title, "")
}

/// Says, in the middle of `area`, why it has nothing to show.
pub fn excuse(area: Rect, buffer: &mut Buffer, why: &str) {
    let text = wrap(why, area.width.min(72), FAINT);
    let middle = area.centered_vertically(Constraint::Length(text.len().min(100) as u16));
    lines(middle, buffer, text.into_iter().map(Line::centered));
}

/// Lines from the top of `area`, as many as fit.
pub fn lines<'a>(area: Rect, buffer: &mut Buffer, lines: impl IntoIterator<Item = Line<'a>>) {
    area.rows()
        .zip(lines)
        .for_each(|(row, line)| line.render(row, buffer));
}

/// A [`panel`] of lines that scroll. `first` is kept in range.
pub fn scrolled(area: Rect, buffer: &mut Buffer, title: &str, text: Vec<Line>, first: &mut usize) {
    let rows = usize::from(area.height.saturating_sub(2));
    *first = (*first).min(text.len().saturating_sub(rows));
    let note = match text.len() > rows {
        true => format!(
            "↑↓ lines {}–{} of {}",
            *first + 1,
            *first + rows,
            text.len()
        ),
        false => String::new(),
    };
    lines(
        panel(area, buffer, title, &note),
        buffer,
        text.into_iter().skip(*first),
    );
}

/// Names on the left and their values on the right, flowing into as many columns as it takes.
pub fn figures(area: Rect, buffer: &mut Buffer, pairs: &[(&str, String)]) {
    let height = usize::from(area.height.max(1));
    let count = pairs
        .len()
        .div_ceil(height)
        .min(usize::from(area.width / 20))
        .max(1);
    let columns = Layout::horizontal(vec![Constraint::Fill(1); count])
        .spacing(3)
        .split(area);
    for (column, pairs) in columns.iter().zip(pairs.chunks(height)) {
        lines(
            *column,
            buffer,
            pairs.iter().map(|(name, _)| Line::styled(*name, FAINT)),
        );
        lines(
            *column,
            buffer,
            pairs
                .iter()
                .map(|(_, value)| Line::from(Span::styled(value, PLAIN.not_dim())).right_aligned()),
        );
    }
}

/// A bar that fills `share` of `width` cells, on a dotted track.
pub fn bar(share: f64, width: u16, style: Style) -> [Span<'static>; 2] {
    let filled = (share.clamp(0.0, 1.0) * f64::from(width)).round() as usize;
    [
        Span::styled("■".repeat(filled), style),
        Span::styled("·".repeat(usize::from(width) - filled), FAINT),
    ]
}

/// `text` broken between words into lines of at most `width`. A longer word is broken too.
pub fn wrap(text: &str, width: u16, style: Style) -> Vec<Line<'static>> {
    let width = usize::from(width.max(2));
    let (mut done, mut line, mut used) = (Vec::new(), String::new(), 0);
    for word in text.split_inclusive(' ') {
        let mut ahead = Span::raw(word.trim_end()).width().min(width);
        for letter in word.chars() {
            let wide = if letter.is_ascii() {
                1
            } else {
                Span::raw(letter.to_string()).width()
            };
            if letter != ' ' && used + std::mem::take(&mut ahead).max(wide) > width {
                done.push(std::mem::take(&mut line));
                used = 0;
            }
            line.push(letter);
            used += wide;
        }
    }
    done.push(line);
    done.iter()
        .map(|line| Span::styled(line.trim_end().to_owned(), style).into())
        .collect()
}

/// [`wrap`], with `lead` before the first line and the rest indented to match.
pub fn hanging(
    lead: Vec<Span<'static>>,
    text: &str,
    width: u16,
    style: Style,
) -> Vec<Line<'static>> {
    let indent: usize = lead.iter().map(Span::width).sum();
    let mut lead = Some(lead);
    let mut text = wrap(text, width.saturating_sub(indent as u16), style);
    for line in &mut text {
        line.spans.splice(
            ..0,
            lead.take()
                .unwrap_or_else(|| vec![" ".repeat(indent).into()]),
        );
    }
    text
}

/// A column that rises through `share` of `area`, to an eighth of a cell. Anything above zero shows.
/// `styles` are spread over the area from its foot to its top.
fn column(area: Rect, buffer: &mut Buffer, share: f64, styles: &[Style]) {
    const EIGHTHS: [&str; 8] = ["▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
    let height = usize::from(area.height);
    let eighths = (share.min(1.0) * 8.0 * height as f64).round() as usize;
    let mut left = eighths.max(usize::from(share > 0.0));
    for (level, row) in area.rows().rev().enumerate() {
        let Some(top) = left.min(8).checked_sub(1) else {
            break;
        };
        let style = Style::reset().patch(styles[level * styles.len() / height]);
        for place in row.positions() {
            buffer[place].set_symbol(EIGHTHS[top]).set_style(style);
        }
        left -= top + 1;
    }
}

/// Writes `text` on the first line of `row` from column `x`, cut with `…` at the row's end.
pub fn put(buffer: &mut Buffer, row: Rect, x: u16, text: &str, style: Style) {
    if !row.is_empty() && (row.left()..row.right()).contains(&x) {
        let row = Rect {
            x,
            width: row.right() - x,
            height: 1,
            ..row
        };
        fit(
            row,
            buffer,
            Span::styled(text, Style::reset().patch(style)).into(),
        );
    }
}

/// Draws `line` on `row`. One that is too long ends in `…`.
pub fn fit(row: Rect, buffer: &mut Buffer, line: Line) {
    if line.width() <= row.width.into() {
        line.render(row, buffer);
    } else if !row.is_empty() {
        let (x, y) = buffer.set_line(row.x, row.y, &line, row.width - 1);
        buffer[(x, y)].set_symbol("…");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_keeps_every_letter_within_the_width() {
        let wrapped = |text, width| {
            wrap(text, width, PLAIN)
                .iter()
                .map(Line::to_string)
                .collect::<Vec<_>>()
        };
        assert_eq!(wrapped("one two three", 7), ["one two", "three"]);
        assert_eq!(
            wrapped("a /very/long/path", 6),
            ["a", "/very/", "long/p", "ath"]
        );
        assert_eq!(wrapped("表表表", 5), ["表表", "表"]);
    }
}
