//! What is measured, and what the report says of it.

use std::fs;
use std::process::Command;

use ringtune_tests::postgres::{Cluster, bin, bin_of, output};
use ringtune_tests::product::{json, require_root};
use serde_json::json;

use super::{SCAN, advise, configuration, started};

#[test]
fn a_verdict_comes_with_its_reads_and_a_query_that_reads_nothing_has_none() {
    let cluster = started();
    let before = configuration(&cluster);
    let queries = format!("\u{feff}-- a title;\r\n\r\n{SCAN}\r\n  select ';'  ");

    let warm = json(advise(&cluster, &queries).arg("--json"));
    let [scan, constant] = [&warm["queries"][0], &warm["queries"][1]];
    assert_eq!(
        (&scan["line"], &scan["gain"]["pairs"]),
        (&json!(3), &json!(6))
    );
    assert!(
        scan["verdict"].is_string() && scan["blocks_read"].as_u64() > Some(2000),
        "{scan}"
    );
    assert!(
        scan["device_bytes"].as_u64().unwrap() < 20 << 20,
        "evicted unasked: {scan}"
    );
    assert!(
        constant["verdict"].is_null()
            && constant["no_verdict"].to_string().contains("read nothing")
    );
    assert!(
        warm["restart"].to_string().contains("io_max_combine_limit"),
        "{}",
        warm["restart"]
    );

    let cold = json(advise(&cluster, SCAN).args(["--json", "--evict"]));
    assert!(
        cold["queries"][0]["device_bytes"].as_u64() > Some(39_000_000),
        "{}",
        cold["queries"]
    );
    assert!(before == configuration(&cluster));
}

#[test]
fn better_settings_are_recommended_with_their_gain() {
    let cluster = started();
    // A sleep stands in for a device that rewards depth, so that no noise can hide the gain.
    let query = "SELECT count(i), pg_sleep(CASE current_setting('effective_io_concurrency') WHEN '16' THEN 0.5 ELSE 0 END) FROM t";
    let printed = output(&mut advise(&cluster, query)).unwrap();
    assert!(
        printed.contains("Recommended, for a gain of") && printed.contains("faster"),
        "{printed}"
    );
    assert!(
        printed.contains("\nALTER SYSTEM SET effective_io_concurrency = "),
        "{printed}"
    );
}

#[test]
fn nothing_is_recommended_when_the_present_settings_are_best() {
    let cluster = started();
    let present = "current_setting('effective_io_concurrency') = '16' AND current_setting('io_combine_limit') = '128kB'";
    let query =
        format!("SELECT count(i), pg_sleep(CASE WHEN {present} THEN 0 ELSE 0.1 END) FROM t");
    let printed = output(&mut advise(&cluster, &query)).unwrap();
    assert!(
        printed.contains("Nothing beat the present settings"),
        "{printed}"
    );
}

#[test]
fn a_clamped_setting_and_a_tablespace_with_its_own_are_noticed() {
    let cluster = started();
    cluster.add_tablespace("fast", cluster.folder()).unwrap();
    cluster
        .sql("ALTER TABLESPACE fast SET (effective_io_concurrency = 7)")
        .unwrap();
    cluster.sql("CREATE TABLE small TABLESPACE fast AS SELECT 1; ALTER ROLE postgres SET io_combine_limit = 64").unwrap();
    let printed = output(advise(&cluster, "TABLE small").arg("--evict")).unwrap();
    assert!(
        printed.contains("io_combine_limit is 64, but io_max_combine_limit clamps it to 16"),
        "{printed}"
    );
    assert!(
        printed.contains("tablespace fast has its own effective_io_concurrency of 7"),
        "{printed}"
    );
}

#[test]
fn a_server_out_of_sight_is_measured_but_not_probed() {
    let cluster = started();
    // From a PID namespace of its own, the server is as unseen as one on another host.
    let inner = advise(&cluster, SCAN);
    let mut command = Command::new("unshare");
    command
        .args(["--pid", "--fork", "--mount-proc", "env"])
        .arg(format!("PATH={}", bin().display()));
    let report = json(
        cluster
            .aim(&mut command)
            .arg(inner.get_program())
            .args(inner.get_args())
            .arg("--json"),
    );
    assert!(
        report["notes"].to_string().contains("remote") && report["kernel"].is_null(),
        "{report}"
    );
    assert!(
        report["queries"][0]["verdict"].is_string()
            && report["queries"][0]["device_bytes"].is_null()
    );
}

#[test]
fn a_clamped_depth_is_given_as_it_holds_and_what_is_said_to_raise_it_does() {
    let cluster = started();
    let notes = || {
        let mut command = advise(&cluster, "SELECT 1");
        command.env("PGOPTIONS", "-c effective_io_concurrency=100");
        json(command.args(["--json", "--no-probes"]))["notes"].clone()
    };
    // Below 64, the server sets this to the buffers that a backend may pin.
    let pins = cluster.sql("SHOW io_max_concurrency").unwrap();
    let note = notes()[0].as_str().unwrap().to_owned();
    let holds = format!("= 100 gives a depth of {pins}, since a backend may pin {pins} buffers");
    assert!(note.contains(&holds), "{note}");

    let (_, remedies) = note.split_once("more takes ").unwrap();
    let remedies = remedies.strip_suffix(" and a restart").unwrap();
    cluster.stop().unwrap();
    cluster.configure(&remedies.replace(", ", "\n")).unwrap();
    cluster.start().unwrap();
    assert_eq!(notes(), json!([]));
}

#[test]
fn eviction_reaches_toast_values_in_both_caches() {
    require_root();
    for major in [17, 18] {
        let cluster = Cluster::with_default_io(&bin_of(major)).unwrap();
        cluster.start().unwrap();
        let documents = "CREATE EXTENSION pg_buffercache; CREATE TABLE documents (body text STORAGE EXTERNAL); \
            INSERT INTO documents SELECT repeat(md5(i::text), 1000) FROM generate_series(1, 50) i";
        cluster.sql(documents).unwrap();
        cluster.sql("VACUUM FREEZE").unwrap();
        cluster.sql("CHECKPOINT").unwrap();
        // A dirty page cannot be dropped.
        rustix::fs::syncfs(fs::File::open(cluster.data()).unwrap()).unwrap();
        let report =
            json(advise(&cluster, "TABLE documents").args(["--json", "--evict", "--no-probes"]));
        let query = &report["queries"][0];
        assert!(
            query["blocks_read"].as_u64() > Some(200),
            "{major}: {query}"
        );
        assert!(
            query["device_bytes"].as_u64() > Some(1_600_000),
            "{major}: {query}"
        );
    }
}
