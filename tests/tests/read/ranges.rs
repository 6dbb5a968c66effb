//! `run --ranges` and `--unordered`.

use std::fs;

use ringtune_tests::product::refusal;

use crate::data::{BLOCK, Data, MIB, figure, gzip_crc, report, run};

#[test]
fn listed_ranges_come_out_exactly_across_files_however_they_are_read() {
    let files = [BLOCK + 5, 0, 9 * MIB + 1].map(Data::new);
    let paths = files.each_ref().map(|data| &data.path);
    let all = paths.map(|path| fs::read(path).unwrap()).concat();
    let list = [
        (8000, 300),
        (1, 1),
        (0, all.len()),
        (77, 0),
        (all.len() - 3, 3),
        (1, 1),
    ];
    let expected = list.map(|(offset, length)| &all[offset..offset + length]);
    let (bytes, crc) = (
        expected.concat().len(),
        gzip_crc(&files[0], &expected.concat()),
    );
    let clean = list.map(|(offset, length)| format!("{offset} {length}\n"));
    let saved = list.map(|(offset, length)| format!(" \"{offset}\",\t{length};; # one\r\n\r\n"));
    let clean = files[0].beside("clean", clean.concat());
    let saved = files[0].beside("saved", format!("\u{feff}{}", saved.concat()));
    for (list, options) in [
        (&saved, ""),
        (&clean, "--direct"),
        (&clean, "--evict --policy async --jobs 3"),
        (&clean, "--direct --unordered --pool 64KiB"),
        (
            &clean,
            "--evict --unordered --method worker --scan-blocks 2",
        ),
    ] {
        let report = report(&paths, &format!("--verify crc32 --ranges {list} {options}"));
        assert_eq!(report["crc32"], crc, "{options}");
        assert_eq!(report["bytes"], bytes, "{options}");
    }

    let limited = report(
        &paths,
        &format!("--verify crc32 --ranges {clean} --limit 2"),
    );
    assert_eq!(figure(&limited, "bytes"), 301.0);
    assert_eq!(figure(&limited, "coverage/blocks"), 3.0);
}

#[test]
fn unordered_blocks_are_the_same_blocks() {
    let data = Data::new(4 * MIB + 1);
    for workload in ["seq", "random", "bitmap"] {
        let options = format!("--verify crc32 --direct --workload {workload}");
        let [ordered, unordered] =
            ["", "--unordered"].map(|how| data.report(&format!("{options} {how}")));
        for key in ["crc32", "bytes", "work_sum", "coverage"] {
            assert_eq!(ordered[key], unordered[key], "{workload} {key}");
        }
    }
}

#[test]
fn a_bad_range_list_or_option_is_refused_with_its_cause() {
    let data = Data::new(1000);
    for (content, options, cause) in [
        (
            "0 1\n999 2",
            "",
            "line 2: the range 999 2 reaches past the end",
        ),
        ("1 18446744073709551615", "", "past the end"),
        ("5", "", "`5` is not a range"),
        ("1 2 3", "", "`1 2 3` is not"),
        ("\n-1 2", "", "line 2: `-1 2` is not"),
        ("# none", "", "no ranges"),
        ("0 1", "--workload random", "only one"),
        ("0 1", "--verify postgres", "whole blocks"),
        ("0 1", "--stripe 8KiB", "whole blocks"),
    ] {
        let options = format!("--ranges {} {options}", data.beside("list", content));
        let said = refusal(&mut run(&[&data.path], &options));
        assert!(said.contains(cause), "{said}");
    }
    let said = refusal(&mut run(&[&data.path], "--unordered --workload index"));
    assert!(said.contains("in order"), "{said}");
    let list = data.beside("list", "0 1");
    refusal(&mut run(
        &[&data.path],
        &format!("--ranges {list} --json={list}"),
    ));
    assert_eq!(fs::read_to_string(list).unwrap(), "0 1");
}
