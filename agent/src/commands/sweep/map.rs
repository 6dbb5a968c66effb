//! Draws a table as a heat map, and compares two tables.

use serde::Serialize;

use super::table::Table;

/// From the lowest gain up: the gain below which a shade applies, its mark, and its colour.
const SHADES: [(f64, char, u8); 6] = [
    (0.5, ' ', 25),
    (0.9, '·', 110),
    (1.1, '░', 252),
    (1.5, '▒', 216),
    (2.5, '▓', 209),
    (f64::INFINITY, '█', 196),
];

/// The gain of async over inline by size and depth, with a bar at each size's break-even depth.
pub fn heat_map(table: &Table, colour: bool) -> Vec<String> {
    let depths = table.depths();
    let heading: String = depths.iter().map(|depth| format!("{depth:>9}")).collect();
    let mut lines = vec![format!("blocks \\ depth{heading}   break-even")];
    for blocks in table.sizes() {
        let break_even = table.break_even_depth(blocks);
        let mut line = format!("{blocks:>14}");
        for &depth in &depths {
            line.push_str(if break_even == Some(depth) {
                " ┃"
            } else {
                "  "
            });
            line += &table
                .gain(blocks, depth)
                .map_or(" ".repeat(7), |gain| shaded(gain, colour));
        }
        lines.push(match break_even {
            Some(depth) => format!("{line}   depth {depth}"),
            None => format!("{line}   never"),
        });
    }
    lines
}

fn shaded(gain: f64, colour: bool) -> String {
    let (_, mark, code) = SHADES
        .into_iter()
        .find(|shade| gain < shade.0)
        .unwrap_or(SHADES[5]);
    if colour {
        format!("\x1b[38;5;{code}m██\x1b[0m{gain:5.2}")
    } else {
        format!("{mark}{mark}{gain:5.2}")
    }
}

/// How a table stands against another, over the sizes and depths that both have.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub name: String,
    /// Pairs of size and depth that both tables measured inline and async.
    pub cells: usize,
    /// Those in which the same way of reading is the faster in both.
    pub same_winner: usize,
    /// Geometric means of this table's bandwidth over the other's.
    pub inline_ratio: Option<f64>,
    pub async_ratio: Option<f64>,
}

impl Comparison {
    pub fn new(name: &str, ours: &Table, theirs: &Table) -> Self {
        let agreements: Vec<bool> = (ours.0.keys().filter(|setting| setting.handed_over))
            .filter_map(|setting| {
                let wins = |table: &Table| Some(table.gain(setting.blocks, setting.depth)? > 1.0);
                Some(wins(ours)? == wins(theirs)?)
            })
            .collect();
        let ratio = |handed_over| {
            let logs: Vec<f64> = (ours.0.iter().filter(|row| row.0.handed_over == handed_over))
                .filter_map(|(key, speed)| {
                    Some((speed.bw_gib_s / theirs.0.get(key)?.bw_gib_s).ln())
                })
                .collect();
            (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
        };
        Self {
            name: name.to_owned(),
            cells: agreements.len(),
            same_winner: agreements.iter().filter(|&&same| same).count(),
            inline_ratio: ratio(false),
            async_ratio: ratio(true),
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let (Some(inline), Some(handed_over)) = (self.inline_ratio, self.async_ratio) else {
            return vec!["The two tables have no size and depth in common.".into()];
        };
        vec![
            format!(
                "The same way wins in {} of {} shared cells.",
                self.same_winner, self.cells
            ),
            format!("Bandwidth here over there: inline {inline:.2}x, async {handed_over:.2}x."),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(rows: &str) -> Table {
        Table::parse(&format!("nblocks iod async bw_gib_s lat_usec\n{rows}")).unwrap()
    }

    #[test]
    fn the_bar_stands_before_the_first_depth_at_which_async_wins() {
        let table = table("1 1 0 4 1\n1 1 1 1 1\n1 8 0 4 1\n1 8 1 8 1\n2 1 0 4 1\n2 1 1 3 1");
        assert_eq!(
            heat_map(&table, false),
            [
                "blocks \\ depth        1        8   break-even",
                "             1     0.25 ┃▓▓ 2.00   depth 8",
                "             2  ·· 0.75            never",
            ]
        );
    }

    #[test]
    fn a_comparison_covers_only_shared_cells() {
        let ours = table("1 1 0 4 1\n1 1 1 8 1\n1 2 0 4 1\n1 2 1 2 1\n9 1 0 1 1\n9 1 1 1 1");
        let theirs = table("1 1 0 2 1\n1 1 1 1 1\n1 2 0 2 1\n1 2 1 1 1");
        let lines = Comparison::new("theirs", &ours, &theirs).lines();
        assert_eq!(lines[0], "The same way wins in 1 of 2 shared cells.");
        assert_eq!(
            lines[1],
            "Bandwidth here over there: inline 2.00x, async 4.00x."
        );
    }
}
