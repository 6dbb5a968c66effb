//! `sweep`: the table, its map, and comparisons.

use std::fs;
use std::process::Command;

use ringtune_tests::product;

use crate::data::{Data, MIB, figure};

fn sweep(data: &Data, options: &str) -> Command {
    let mut command = product::ringtune(["sweep", "--rounds", "1"]);
    command.arg(&data.path).args(options.split_whitespace());
    command
}

#[test]
fn the_table_has_the_columns_and_cells_of_the_published_ones() {
    let data = Data::new(32 * MIB);
    let printed = product::succeed(&mut sweep(&data, "--duration 1s --compare onecore")).stdout;
    let printed = String::from_utf8(printed).unwrap();
    let published = fs::read_to_string(product::checkout().join("tests/data/async-onecore.tsv"));
    let published = published.unwrap();
    assert_eq!(printed.lines().next(), published.lines().next());
    for (ours, theirs) in printed.lines().zip(published.lines()) {
        assert!(
            ours.split('\t').take(3).eq(theirs.split('\t').take(3)),
            "{ours}"
        );
    }
    assert!(
        printed.contains("break-even") && printed.contains("of 48 shared cells"),
        "{printed}"
    );

    // What it printed, map and all, serves as a table to compare with.
    let saved = data.beside("saved.tsv", printed);
    let options = format!("--sizes 1,16 --depths 2 --duration 100ms --json --compare {saved}");
    let report = product::json(sweep(&data, &options).args(["--workload", "random"]));
    assert_eq!(report["rows"].as_array().unwrap().len(), 4);
    assert_eq!(report["comparisons"][0]["cells"], 2);
    assert!(figure(&report, "rows/3/bw_gib_s") > 0.0 && figure(&report, "rows/3/lat_usec") > 0.0);
}

#[test]
fn a_small_file_or_a_bad_table_is_refused_before_measuring() {
    let data = Data::new(MIB);
    assert!(product::refusal(&mut sweep(&data, "--duration 1h")).contains("larger file"));
    let table = data.beside("table.tsv", "nblocks\tiod\n1\t1\n");
    let said = product::refusal(&mut sweep(
        &data,
        &format!("--sizes 1 --duration 1h --compare {table}"),
    ));
    assert!(
        said.contains("table.tsv") && said.contains("bw_gib_s"),
        "{said}"
    );
}
