//! The statements to paste, on servers that are configured in different ways.

use std::fs;

use ringtune_tests::postgres::advice::{self, Statements, paste};
use ringtune_tests::postgres::{Cluster, extension, output};
use ringtune_tests::product::{json, require_root};

use super::{advise, configuration};
use crate::rig::{cluster, eventually};

const EXTENSION: &str = "current_setting('ringtune.enabled', true) = 'on'";

fn with_extension() -> Cluster {
    require_root();
    let cluster = cluster();
    extension::install(&cluster).unwrap();
    cluster
        .configure("shared_buffers = 1MB\nenable_sort = off")
        .unwrap();
    cluster.start().unwrap();
    cluster
}

/// A sleep stands in for a device that rewards whatever makes `is_fast` true.
fn advised(cluster: &Cluster, role: &str, scan: &str, is_fast: &str) -> Statements {
    let query = format!(
        "SELECT count(i), pg_sleep(CASE WHEN {is_fast} THEN 0 ELSE 0.08 END) FROM ({scan}) s"
    );
    let mut command = advice::command(cluster, &query, 9).unwrap();
    Statements::of(&output(command.args(["--no-probes", "-U", role])).unwrap())
}

fn for_extension(cluster: &Cluster) -> Statements {
    advised(
        cluster,
        "postgres",
        "SELECT i FROM t ORDER BY k LIMIT 300",
        EXTENSION,
    )
}

fn becomes(cluster: &Cluster, setting: &str, value: &str) {
    let show = format!("SHOW {setting}");
    // A session that is refused fails the test here.
    eventually(&format!("{setting} is {value}"), || {
        cluster.sql(&show).unwrap() == value
    });
}

#[test]
fn the_libraries_that_are_preloaded_already_are_kept_wherever_they_are_set() {
    const PRELOAD: &str = "session_preload_libraries";
    let cluster = with_extension();
    let odd = cluster.folder().join("it's, odd.so");
    let libraries = cluster.sql("SELECT setting FROM pg_config WHERE name = 'PKGLIBDIR'");
    fs::copy(libraries.unwrap() + "/pg_prewarm.so", &odd).unwrap();
    let odd = odd.display().to_string();
    cluster
        .configure(&format!("{PRELOAD} = 'pg_buffercache'"))
        .unwrap();
    for (scope, list, shown) in [
        ("SYSTEM", "DEFAULT".into(), "pg_buffercache".into()),
        (
            "SYSTEM",
            format!("auto_explain, $${odd}$$"),
            format!("auto_explain, \"{odd}\""),
        ),
        (
            "DATABASE postgres",
            "auto_explain".into(),
            "auto_explain".to_owned(),
        ),
    ] {
        let set = format!("ALTER {scope} SET {PRELOAD} = {list}; SELECT pg_reload_conf()");
        paste(&cluster, "postgres", &set).unwrap();
        becomes(&cluster, PRELOAD, &shown);
        let before = configuration(&cluster);
        let statements = for_extension(&cluster);
        paste(&cluster, "postgres", &statements.apply).unwrap();
        becomes(&cluster, PRELOAD, &format!("{shown}, ringtune"));
        paste(&cluster, "postgres", &statements.undo).unwrap();
        becomes(&cluster, PRELOAD, &shown);
        assert_eq!(configuration(&cluster), before);
    }
}

#[test]
fn an_extension_that_is_preloaded_is_only_switched_on() {
    let cluster = with_extension();
    cluster.stop().unwrap();
    cluster
        .configure("shared_preload_libraries = ringtune\nringtune.enabled = off")
        .unwrap();
    cluster.start().unwrap();
    let statements = for_extension(&cluster);
    assert!(!statements.apply.contains("preload"), "{statements:?}");
    paste(&cluster, "postgres", &statements.apply).unwrap();
    becomes(&cluster, "ringtune.enabled", "on");
    assert_eq!(for_extension(&cluster).apply, "");
    paste(&cluster, "postgres", &statements.undo).unwrap();
    becomes(&cluster, "ringtune.enabled", "off");
}

#[test]
fn a_role_that_may_not_load_or_alter_the_system_gets_statements_that_it_can_run() {
    let cluster = with_extension();
    cluster.stop().unwrap();
    cluster
        .configure("shared_buffers = 16MB\nio_method = worker")
        .unwrap();
    cluster.start().unwrap();
    let role = "Shop App";
    cluster
        .sql(&format!(
            "CREATE ROLE \"{role}\" LOGIN; GRANT SELECT ON t TO PUBLIC"
        ))
        .unwrap();
    let report =
        json(advise(&cluster, "SELECT 1").args(["--json", "--try-io-workers", "-U", role]));
    assert_eq!(report["server"]["extension"], "forbidden");
    assert!(
        report["notes"].to_string().contains("not a superuser"),
        "{report}"
    );

    let is_fast = "current_setting('effective_io_concurrency') = '4'";
    let statements = advised(&cluster, role, "SELECT i FROM t LIMIT 20000", is_fast);
    let depth = || {
        output(
            cluster
                .psql()
                .args(["-U", role, "-c", "SHOW effective_io_concurrency"]),
        )
        .unwrap()
    };
    paste(&cluster, role, &statements.apply).unwrap();
    assert_eq!(depth(), "4");
    paste(&cluster, role, &statements.undo).unwrap();
    assert_eq!(depth(), "16");
}
