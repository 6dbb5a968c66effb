//! Rows of text set in columns.

/// The rows under `headings`, which are separated by `|`. The first `labels` columns are set to
/// the left and the rest to the right. No rows give no text.
pub fn columns(headings: &str, labels: usize, rows: impl Iterator<Item = Vec<String>>) -> String {
    let headings: Vec<_> = headings.split('|').map(str::to_owned).collect();
    let mut widths = vec![0; headings.len()];
    let rows: Vec<_> = [headings].into_iter().chain(rows).collect();
    if rows.len() == 1 {
        return String::new();
    }
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .enumerate()
            .map(|(column, (cell, width))| {
                if column < labels {
                    format!("{cell:<width$}")
                } else {
                    format!("{cell:>width$}")
                }
            });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_go_left_and_figures_right() {
        let rows = [["vda", "7"], ["nvme0n1", "12345"]].map(|row| row.map(String::from).to_vec());
        let expected = "disk       ios\nvda          7\nnvme0n1  12345\n";
        assert_eq!(columns("disk|ios", 1, rows.into_iter()), expected);
        assert_eq!(columns("disk|ios", 1, [].into_iter()), "");
    }
}
