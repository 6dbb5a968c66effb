//! The size x depth x async table, and its tab-separated form.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringtune_model::text;
use serde::Serialize;

const COLUMNS: [&str; 5] = ["nblocks", "iod", "async", "bw_gib_s", "lat_usec"];
const MAX_ROWS: usize = 10_000;

/// How one cell reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Setting {
    #[serde(rename = "nblocks")]
    pub blocks: u32,
    #[serde(rename = "iod")]
    pub depth: u32,
    #[serde(rename = "async")]
    pub handed_over: bool,
}

impl Setting {
    pub fn blocks_in_flight(&self) -> u64 {
        u64::from(self.blocks) * u64::from(self.depth)
    }
}

/// What one cell measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Speed {
    pub bw_gib_s: f64,
    pub lat_usec: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table(pub BTreeMap<Setting, Speed>);

impl Table {
    pub fn sizes(&self) -> BTreeSet<u32> {
        self.0.keys().map(|setting| setting.blocks).collect()
    }

    pub fn depths(&self) -> BTreeSet<u32> {
        self.0.keys().map(|setting| setting.depth).collect()
    }

    /// The bandwidth of async reads over that of inline ones.
    pub fn gain(&self, blocks: u32, depth: u32) -> Option<f64> {
        let bandwidth = |handed_over| {
            self.0.get(&Setting {
                blocks,
                depth,
                handed_over,
            })
        };
        Some(bandwidth(true)?.bw_gib_s / bandwidth(false)?.bw_gib_s)
    }

    /// The depth from which reads of `blocks` should be async: the threshold with the greatest
    /// product of gains, if that is above 1. So one noisy cell does not move it far.
    pub fn break_even_depth(&self, blocks: u32) -> Option<u32> {
        let (mut product, mut best, mut threshold) = (1.0, 1.0, None);
        for depth in self.depths().into_iter().rev() {
            product *= self.gain(blocks, depth).unwrap_or(1.0);
            if product > best {
                (best, threshold) = (product, Some(depth));
            }
        }
        threshold
    }

    /// Reads a table. Lines before the header and lines that start with `#` are skipped.
    pub fn parse(content: &str) -> Result<Self> {
        let lines = (1..)
            .zip(content.lines())
            .map(|(number, line)| (number, fields(line)));
        let mut lines =
            lines.filter(|(_, fields)| fields.first().is_some_and(|first| !first.starts_with('#')));
        let (width, places) = lines
            .find_map(|(_, header)| Some((header.len(), places_of_columns(&header)?)))
            .with_context(|| format!("no line names the columns {}", COLUMNS.join(", ")))?;

        let mut table = Self::default();
        for (number, fields) in lines {
            ensure!(table.0.len() < MAX_ROWS, "it has more than {MAX_ROWS} rows");
            let found = fields.len();
            ensure!(
                found == width,
                "line {number} has {found} values but the header has {width}"
            );
            let (setting, speed) = parse_row(places.map(|place| fields[place]))
                .with_context(|| format!("line {number}"))?;
            if table.0.insert(setting, speed).is_some() {
                bail!("line {number} repeats the nblocks, iod and async of an earlier line");
            }
        }
        ensure!(!table.0.is_empty(), "it has no rows");
        Ok(table)
    }
}

/// Splits at the first separator that the line has, so that a decimal comma stays in its value.
fn fields(line: &str) -> Vec<&str> {
    let separator = ['\t', ';', ',']
        .into_iter()
        .find(|&mark| line.contains(mark))
        .unwrap_or(' ');
    let fields = line
        .split(separator)
        .map(|field| field.trim().trim_matches('"').trim());
    fields.filter(|field| !field.is_empty()).collect()
}

fn places_of_columns(header: &[&str]) -> Option<[usize; 5]> {
    let place = |column| {
        header
            .iter()
            .position(|name| name.eq_ignore_ascii_case(column))
    };
    COLUMNS
        .into_iter()
        .map(place)
        .collect::<Option<Vec<_>>>()?
        .try_into()
        .ok()
}

fn parse_row([blocks, depth, mode, bandwidth, latency]: [&str; 5]) -> Result<(Setting, Speed)> {
    let refuse = |column: &str, value: &str, wanted: &str| {
        anyhow!(
            "{column} is `{}`, which is not {wanted}",
            text::excerpt(value)
        )
    };
    let count = |column, value: &str| {
        let count = value.parse().ok().filter(|&count: &u32| count > 0);
        count.ok_or_else(|| refuse(column, value, "a whole number above 0"))
    };
    let figure = |column, value: &str| {
        let figure = value
            .parse()
            .ok()
            .filter(|figure: &f64| figure.is_normal() && *figure > 0.0);
        figure.ok_or_else(|| refuse(column, value, "a number above 0, written like 4.25"))
    };
    let handed_over = match mode.to_ascii_lowercase().as_str() {
        "0" | "false" => false,
        "1" | "true" => true,
        _ => return Err(refuse("async", mode, "0 or 1")),
    };
    Ok((
        Setting {
            blocks: count("nblocks", blocks)?,
            depth: count("iod", depth)?,
            handed_over,
        },
        Speed {
            bw_gib_s: figure("bw_gib_s", bandwidth)?,
            lat_usec: figure("lat_usec", latency)?,
        },
    ))
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", COLUMNS.join("\t"))?;
        for (
            Setting {
                blocks,
                depth,
                handed_over,
            },
            Speed { bw_gib_s, lat_usec },
        ) in &self.0
        {
            let mode = u8::from(*handed_over);
            writeln!(
                out,
                "{blocks}\t{depth}\t{mode}\t{bw_gib_s:.4}\t{lat_usec:.4}"
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::sweep::{MANY_CORES, ONE_CORE};

    #[test]
    fn the_published_tables_give_their_known_break_even_depths() {
        let (many, one) = (
            Table::parse(MANY_CORES).unwrap(),
            Table::parse(ONE_CORE).unwrap(),
        );
        assert_eq!((many.0.len(), one.0.len()), (96, 96));
        assert_eq!(
            [1, 4, 8, 128].map(|size| many.break_even_depth(size)),
            [4, 4, 2, 2].map(Some)
        );
        assert_eq!(one.break_even_depth(16), None);
        assert_eq!(Table::parse(&many.to_string()).unwrap(), many);
    }

    #[test]
    fn a_lucky_shallow_cell_or_an_unlucky_deep_one_does_not_move_the_break_even() {
        let gains = (1..).zip([1.1, 0.5, 1.5, 2.0, 0.9]);
        let rows: String = gains
            .map(|(depth, gain)| format!("1 {depth} 0 1 1\n1 {depth} 1 {gain} 1\n"))
            .collect();
        let table = Table::parse(&format!("{}\n{rows}", COLUMNS.join(" "))).unwrap();
        assert_eq!(table.break_even_depth(1), Some(3));
    }

    #[test]
    fn a_table_saved_by_a_spreadsheet_reads_the_same() {
        let clean = Table::parse("nblocks\tiod\tasync\tbw_gib_s\tlat_usec\n2\t4\t1\t1.5\t9\n");
        let saved =
            "My disk;;;;\r\n\"IOD\";NBlocks;async;bw_gib_s;lat_usec\r\n4; 2;TRUE;1.5;9\r\n;;;;";
        assert_eq!(Table::parse(saved).unwrap(), clean.unwrap());
    }

    #[test]
    fn a_bad_table_is_refused_with_the_line_and_the_cause() {
        let header = "nblocks\tiod\tasync\tbw_gib_s\tlat_usec\n";
        for (rows, cause) in [
            ("", "no rows"),
            ("1\t1\t0\t4.2", "line 2 has 4 values"),
            ("1\t1\t0\t4,2\t1", "line 2: bw_gib_s is `4,2`"),
            ("1\t1\t0\tNaN\t1", "bw_gib_s is `NaN`"),
            ("0\t1\t0\t4\t1", "nblocks is `0`"),
            ("1\t1\t0\t4\t1\n1\t1\t0\t5\t1", "line 3 repeats"),
        ] {
            let error = Table::parse(&format!("{header}{rows}")).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
    }
}
