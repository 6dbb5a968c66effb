//! `--verify` passes only if it saw all that it speaks for.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Output, Stdio};

use serde_json::{Value, json};

use crate::data::{BLOCK, Data, run};

const BLOCKS: u64 = 1000;

/// Pages of zeros, which are sound.
fn pages() -> Data {
    let data = Data::new(0);
    File::create(&data.path)
        .unwrap()
        .set_len(BLOCKS * BLOCK)
        .unwrap();
    data
}

fn verify(data: &Data, options: &str) -> Output {
    run(
        &[&data.path],
        &format!("--json --no-probes --verify {options}"),
    )
    .output()
    .unwrap()
}

/// The report of a run that failed for covering only part, and the count that it gave.
#[track_caller]
fn partial(output: Output, input_blocks: u64) -> (Value, u64) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{said}");
    let report: Value = serde_json::from_slice(&output.stdout).expect(&said);
    let blocks = report["coverage"]["blocks"].as_u64().unwrap();
    assert!(
        blocks < input_blocks && said.contains(&format!("{blocks} of {input_blocks} blocks")),
        "{said}"
    );
    assert_eq!(report["coverage"]["complete"], false);
    (report, blocks)
}

#[test]
fn a_check_that_runs_out_of_time_says_how_far_it_came_and_fails() {
    let data = pages();
    for kind in ["postgres", "crc32"] {
        for load in [
            "",
            "--jobs 3",
            "--workload random --read-size 24KiB",
            "--workload index-backward",
        ] {
            let options = format!("{kind} --rate 1MiB --duration 100ms {load}");
            let (report, blocks) = partial(verify(&data, &options), BLOCKS);
            assert_eq!(report["bytes"], blocks * BLOCK, "{options}");
        }
    }
}

#[test]
fn pages_that_were_passed_over_are_not_vouched_for() {
    let data = pages();
    let list = data.beside("list", "5\n6\n".repeat(BLOCKS as usize));
    for (options, blocks) in [
        ("--limit 500 --passes 2", 500),
        ("--limit 10 --jobs 3", 10),
        ("--workload index --limit 62", 2),
        (&format!("--blocks {list}"), 2),
    ] {
        assert_eq!(
            partial(verify(&data, &format!("postgres {options}")), BLOCKS).1,
            blocks,
            "{options}"
        );
    }
    for workload in ["bitmap", "vacuum", "index-random", "index-only", "recovery"] {
        partial(
            verify(&data, &format!("postgres --workload {workload}")),
            BLOCKS,
        );
    }
    let other = pages();
    let phases = format!(
        "postgres --phase passes=3 --phase path={},limit=1",
        other.path.display()
    );
    assert_eq!(partial(verify(&data, &phases), 2 * BLOCKS).1, BLOCKS + 1);
}

#[test]
fn any_way_of_reading_every_page_passes() {
    let data = pages();
    let backward: String = (0..BLOCKS)
        .rev()
        .map(|block| format!("{block}\n"))
        .collect();
    let list = data.beside("list", backward);
    for options in [
        "--passes 2 --jobs 3",
        "--limit 5000",
        "--phase limit=1 --phase workload=random",
        &format!("--blocks {list}"),
    ] {
        let report = data.report(&format!("--verify postgres {options}"));
        let whole = json!({"blocks": BLOCKS, "input_blocks": BLOCKS, "complete": true});
        assert_eq!(report["coverage"], whole, "{options}");
    }
}

#[test]
fn a_crc_of_chosen_blocks_says_that_it_is_one() {
    let output = run(&[&pages().path], "--no-probes --verify crc32 --limit 10")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("only 10 of 1000 blocks"));
}

#[test]
fn a_file_that_grows_during_the_check_does_not_pass() {
    let data = pages();
    let mut command = run(
        &[&data.path],
        "--json --no-probes --verify crc32 --rate 4MiB --interval 50ms",
    );
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap());
    said.read_line(&mut String::new()).unwrap();
    let file = File::options().write(true).open(&data.path).unwrap();
    file.set_len((BLOCKS + 1) * BLOCK).unwrap();
    child.stderr = Some(said.into_inner());
    assert_eq!(
        partial(child.wait_with_output().unwrap(), BLOCKS + 1).1,
        BLOCKS
    );
}
