//! `--verify postgres` on a real cluster, against `pg_checksums`.

use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::os::unix::fs::{FileExt, MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use ringtune_tests::postgres::Cluster;
use ringtune_tests::product;
use serde_json::Value;

use crate::data::{BLOCK, Data, run};

/// Every file that holds pages. Such a file's name starts with its relation's number.
fn relation_files(data: &Path) -> Vec<PathBuf> {
    let entries = |folder: PathBuf| {
        fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    let folders = entries(data.join("base")).chain([data.join("global")]);
    let numbered =
        |path: &PathBuf| path.file_name().unwrap().as_encoded_bytes()[0].is_ascii_digit();
    folders.flat_map(entries).filter(numbered).collect()
}

/// The pages checked, and the bad ones by path and block.
type Findings = (u64, BTreeSet<(String, u64)>);

fn by_pg_checksums(cluster: &Cluster) -> Findings {
    let output = cluster
        .command("pg_checksums")
        .env("LC_ALL", "C")
        .output()
        .unwrap();
    let (totals, errors) = (
        String::from_utf8(output.stdout),
        String::from_utf8(output.stderr),
    );
    let (totals, errors) = (totals.unwrap(), errors.unwrap());
    let pages = totals
        .lines()
        .find_map(|line| line.strip_prefix("Blocks scanned:"));
    let bad = errors.lines().map(|line| {
        let (path, rest) = line
            .split_once('"')
            .unwrap()
            .1
            .split_once("\", block ")
            .unwrap();
        (
            path.to_owned(),
            rest.split_once(':').unwrap().0.parse().unwrap(),
        )
    });
    (pages.expect(&errors).trim().parse().unwrap(), bad.collect())
}

fn by_ringtune(cluster: &Cluster, options: &str) -> Findings {
    let mut command = run(&relation_files(&cluster.data()), options);
    let output = command
        .args(["--verify", "postgres", "--json", "--no-probes"])
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    let report: Value = serde_json::from_slice(&output.stdout).expect(&said);
    let pages = report["postgres"]["bad"].as_array().unwrap().iter();
    let bad: BTreeSet<(String, u64)> = pages
        .map(|page| {
            (
                page["path"].as_str().unwrap().into(),
                page["block"].as_u64().unwrap(),
            )
        })
        .collect();
    assert_eq!(
        output.status.code(),
        Some(i32::from(!bad.is_empty())),
        "{said}"
    );
    assert!(
        bad.iter()
            .all(|(path, block)| said.contains(&format!("{path}, block {block}:")))
    );
    (report["postgres"]["pages"].as_u64().unwrap(), bad)
}

#[test]
fn a_cluster_gets_the_same_verdict_as_from_pg_checksums() {
    let cluster = Cluster::create().unwrap();
    cluster.start().unwrap();
    cluster
        .sql("CREATE TABLE t AS SELECT n, md5(n::text) FROM generate_series(1, 20000) n")
        .unwrap();
    let table = cluster.relation_file("t").unwrap();
    cluster.stop().unwrap();

    // A second segment, which pg_checksums itself stamps, spares writing a table of over 1 GiB.
    let (segment, owner) = (table.with_extension("1"), fs::metadata(&table).unwrap());
    fs::write(
        &segment,
        [fs::read(&table).unwrap(), vec![0; BLOCK as usize]].concat(),
    )
    .unwrap();
    chown(&segment, Some(owner.uid()), Some(owner.gid())).unwrap();
    for change in ["--disable", "--enable"] {
        product::succeed(cluster.command("pg_checksums").args([change, "--no-sync"]));
    }
    let sound = by_pg_checksums(&cluster);
    assert!(sound.0 > 2000 && sound.1.is_empty(), "{sound:?}");
    assert_eq!(by_ringtune(&cluster, ""), sound);

    for (path, block) in [(&table, 0), (&table, 41), (&table, 42), (&segment, 7)] {
        let file = OpenOptions::new().write(true).open(path).unwrap();
        file.write_all_at(b"damage", block * BLOCK + 5000).unwrap();
    }
    let damaged = by_pg_checksums(&cluster);
    assert_eq!(damaged.1.len(), 4);
    for options in [
        "",
        "--method worker",
        "--direct --jobs 2",
        "--set complete=pool",
    ] {
        assert_eq!(by_ringtune(&cluster, options), damaged, "{options}");
    }
}

#[test]
fn the_manuals_command_checks_tablespaces_too() {
    let manual = fs::read_to_string(product::checkout().join("docs/reading.md")).unwrap();
    let mut examples = manual
        .split("```sh\n")
        .map(|rest| rest.split("```").next().unwrap());
    let example = examples
        .find(|example| example.starts_with("find "))
        .unwrap();

    let (cluster, space) = (Cluster::create().unwrap(), product::scratch());
    chown(
        &space,
        Some(fs::metadata(cluster.data()).unwrap().uid()),
        None,
    )
    .unwrap();
    cluster.start().unwrap();
    let location = space.path().display();
    cluster
        .sql(&format!("CREATE TABLESPACE s LOCATION '{location}'"))
        .unwrap();
    cluster
        .sql("CREATE TABLE t TABLESPACE s AS SELECT 1 AS n")
        .unwrap();
    let table = cluster.relation_file("t").unwrap();
    cluster.stop().unwrap();

    let mut shell = Command::new("sh");
    let example = example.replace("ringtune", &product::program("ringtune").to_string_lossy());
    shell.args(["-c", &example]).env("PGDATA", cluster.data());
    product::succeed(&mut shell);
    let file = OpenOptions::new().write(true).open(&table).unwrap();
    file.write_all_at(b"damage", 5000).unwrap();
    assert!(product::refusal(&mut shell).contains("pg_tblspc"));
}

#[test]
fn a_file_that_holds_no_pages_gives_a_bounded_list_and_the_full_count() {
    let data = Data::new(300 * BLOCK + 1);
    let output = run(&[&data.path], "--verify postgres --json --no-probes")
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(report["postgres"]["bad_pages"], 301);
    assert_eq!(report["postgres"]["bad"].as_array().unwrap().len(), 100);
}
