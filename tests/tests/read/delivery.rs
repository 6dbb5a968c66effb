//! The right bytes arrive in the right order, however they are read.

use std::fs;
use std::path::PathBuf;

use ringtune_tests::product;
use ringtune_tests::slow_disk::{Filesystem, SlowDisk, extents};

use crate::data::{BLOCK, Data, MIB, figure, gzip_crc, report, run};

#[test]
fn the_crc_is_gzips_under_every_policy_and_method() {
    let data = Data::new(4 * MIB + 4097);
    let crc = gzip_crc(&data, &fs::read(&data.path).unwrap());
    let policies =
        ["auto", "pg18", "pg19", "inline", "async"].map(|name| format!("--policy {name}"));
    let methods = ["sync", "worker", "uringlet", "auto"].map(|name| format!("--method {name}"));
    for choice in policies.iter().chain(&methods) {
        for storage in ["", "--direct", "--evict"] {
            let report = data.report(&format!("--verify crc32 {choice} {storage}"));
            assert_eq!(report["crc32"], crc, "{choice} {storage}");
            assert_eq!(report["bytes"], data.bytes, "{choice} {storage}");
        }
    }
}

#[test]
fn files_of_awkward_sizes_come_out_exactly() {
    for bytes in [0, 1, 4095, 4097, MIB + 1] {
        let data = Data::new(bytes);
        for options in [
            "",
            "--direct",
            "--direct --block-size 4KiB --jobs 3",
            "--block-size 1MiB",
        ] {
            let report = data.report(&format!("--verify crc32 {options}"));
            assert_eq!(report["crc32"], data.crc, "{bytes} bytes, {options}");
            assert_eq!(report["bytes"], bytes, "{bytes} bytes, {options}");
        }
    }
}

#[test]
fn many_files_passes_and_jobs_give_the_crc_of_the_concatenation() {
    let data = Data::new(0);
    let paths: Vec<PathBuf> = (0..40)
        .map(|name| data.folder.path().join(name.to_string()))
        .collect();
    let mut all = Vec::new();
    for (index, path) in (0..).zip(&paths) {
        product::noise_file(path, index % 7 * 30_011, index);
        all.extend(fs::read(path).unwrap());
    }
    let crc = gzip_crc(&data, &all.repeat(3));
    for options in [
        "",
        "--jobs 4",
        "--jobs 3 --evict --scan-blocks 10",
        "--workload prewarm",
    ] {
        let report = report(&paths, &format!("--verify crc32 --passes 3 {options}"));
        assert_eq!(report["crc32"], crc, "{options}");
        assert_eq!(report["passes"], 3, "{options}");
    }
}

#[test]
fn a_block_list_is_delivered_as_written_with_its_repeats() {
    let data = Data::new(100 * BLOCK + 5);
    let content = fs::read(&data.path).unwrap();
    let blocks: Vec<&[u8]> = content.chunks(BLOCK as usize).collect();
    let list = [7, 8, 9, 9, 9, 100, 0, 8, 99, 100, 3, 2, 1];
    let crc = gzip_crc(&data, &list.map(|block| blocks[block]).concat());

    let clean = list.map(|block| format!("{block}\n")).concat();
    let saved = format!(
        "\u{feff}# from an editor\r\n\r\n{}",
        clean.replace('\n', " \r\n").trim()
    );
    for (text, options) in [
        (&clean, ""),
        (&saved, "--direct"),
        (&clean, "--workload recovery"),
    ] {
        let list = data.beside("list", text);
        assert_eq!(
            data.report(&format!("--verify crc32 --blocks {list} {options}"))["crc32"],
            crc
        );
    }
}

#[test]
fn a_stripe_takes_its_members_in_turns() {
    let (data, other) = (Data::new(MIB), Data::new(0));
    product::noise_file(&other.path, MIB, 5);
    let members = [&data.path, &other.path].map(|path| fs::read(path).unwrap());
    let turns = members[0].chunks(64 << 10).zip(members[1].chunks(64 << 10));
    let expected: Vec<u8> = turns
        .flat_map(|(first, second)| [first, second].concat())
        .collect();
    let report = report(&[&data.path, &other.path], "--stripe 64KiB --verify crc32");
    assert_eq!(report["crc32"], gzip_crc(&data, &expected));
}

#[test]
fn work_sums_every_block_that_many_times() {
    let data = Data::new(MIB);
    let content = fs::read(&data.path).unwrap();
    let words = content
        .as_chunks()
        .0
        .iter()
        .map(|word| u64::from_le_bytes(*word));
    let sum = words.fold(0, u64::wrapping_add);
    for work in [0, 1, 5] {
        let expected = format!("{:016x}", sum.wrapping_mul(work));
        assert_eq!(data.report(&format!("--work {work}"))["work_sum"], expected);
    }
}

#[test]
fn a_block_device_is_read_to_its_end() {
    let disk = SlowDisk::builder().size(16 * MIB).start().unwrap();
    fs::write(disk.device(), fs::read(Data::new(16 * MIB).path).unwrap()).unwrap();
    let crc = format!("{:08x}", crc32fast::hash(&fs::read(disk.device()).unwrap()));
    for storage in ["--evict", "--direct"] {
        let report = report(&[disk.device()], &format!("--verify crc32 {storage}"));
        assert_eq!(report["crc32"], crc, "{storage}");
        assert_eq!(figure(&report, "bytes") as u64, 16 * MIB);
    }
}

#[test]
fn a_disk_error_ends_every_job_and_names_the_file_and_block() {
    let disk = SlowDisk::builder()
        .filesystem(Filesystem::Ext4)
        .start()
        .unwrap();
    let path = disk.dir().join("damaged");
    product::noise_file(&path, MIB, 1);
    let start = extents(&path).unwrap()[0].start;
    disk.fail_reads(start..start + 512).unwrap();
    let said = product::refusal(&mut run(
        &[&path],
        "--direct --jobs 2 --duration 1h --no-probes",
    ));
    assert!(
        said.contains("damaged") && said.contains("block 0"),
        "{said}"
    );
}
