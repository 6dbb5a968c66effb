//! The ways to load the extension, beside other hooks and under each I/O method.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use ringtune_tests::postgres::bin;
use ringtune_tests::product::{self, checkout};

use crate::rig::{BITMAP, INDEX, Run, SlowServer};

const SCATTERED: &str = "SELECT pad FROM t WHERE b < 20";

#[test]
fn it_hints_however_it_is_loaded_and_under_any_io_method() {
    let server = SlowServer::start(18);
    let cluster = &server.cluster;
    let library = cluster.folder().join("ringtune.so");
    let library = library.display();
    let restart = |settings: &str| {
        cluster.stop().unwrap();
        cluster.configure(settings).unwrap();
        cluster.start().unwrap();
    };
    let assert_hints = |load: &str| {
        for setup in [INDEX, BITMAP] {
            server.evict();
            let counts = Run::of(cluster, &format!("{load}; {setup}"), SCATTERED).counts;
            assert!(counts.used > 200, "{load}; {setup}: {counts:?}");
        }
    };
    restart("session_preload_libraries = ''\nio_method = sync");
    assert_hints(&format!("LOAD '{library}'"));

    restart(&format!(
        "shared_preload_libraries = 'pg_stat_statements, {library}, auto_explain'\n\
         io_method = io_uring\nauto_explain.log_min_duration = 0\nauto_explain.log_analyze = on\n\
         auto_explain.log_buffers = on\npg_stat_statements.track = all"
    ));
    assert_hints("");
    assert!(cluster.logged().contains("Read-Ahead: hinted="));
    let rows = cluster
        .sql(&format!("CREATE EXTENSION pg_stat_statements; {SCATTERED}"))
        .unwrap();
    let counted = "SELECT max(rows / calls) FROM pg_stat_statements WHERE toplevel AND query LIKE 'SELECT pad%'";
    assert_eq!(
        cluster.sql(counted).unwrap(),
        rows.lines().count().to_string()
    );

    // A hint can do nothing for direct I/O.
    restart("debug_io_direct = data");
    assert_eq!(Run::of(cluster, INDEX, SCATTERED).counts.hinted, 0);
}

#[test]
fn it_refuses_to_build_for_a_version_that_is_not_tested() {
    let folder = product::scratch();
    let (config, pgxs) = (
        folder.path().join("pg_config"),
        folder.path().join("pgxs.mk"),
    );
    fs::write(&pgxs, "MAJORVERSION = 19\n").unwrap();
    let script = format!(
        "#!/bin/sh\ncase ${{1:-}} in --version) echo PostgreSQL 19.0 ;; --pgxs) echo {} ;; *) {}/pg_config \"$@\" ;; esac\n",
        pgxs.display(),
        bin().display()
    );
    fs::write(&config, script).unwrap();
    fs::set_permissions(&config, Permissions::from_mode(0o755)).unwrap();
    let mut build = Command::new(checkout().join("scripts/extension"));
    let said = product::refusal(
        build
            .arg(folder.path())
            .env("CARGO_TARGET_DIR", folder.path()),
    );
    assert!(
        said.contains("PostgreSQL 15 to 18") && said.contains("19"),
        "{said}"
    );
}
