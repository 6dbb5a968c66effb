//! The `postgresql` export of a profile, as the server takes it.

use ringtune_model::profile::{Entry, Machine};
use ringtune_model::{Direction, Policy, Profile, Regime, Source};
use ringtune_tests::postgres::{Cluster, output};
use ringtune_tests::product::ringtune;

#[test]
fn the_server_accepts_an_exported_profile() {
    let cluster = Cluster::create().unwrap();
    let path = cluster.folder().join("profile.toml");
    for (depth, combine, expected) in [
        (1, 1, "1|8kB|128kB"),
        (96, 32, "96|256kB|256kB"),
        (1024, 128, "1000|1MB|1MB"),
    ] {
        let mut policy = Policy::INLINE;
        (policy.depth, policy.combine) = (depth, combine);
        let entry = Entry::new(Direction::Read, Regime::new(Source::Cold, 1), policy);
        Profile::new(Machine::detect(None), vec![entry])
            .save(&path)
            .unwrap();
        let settings =
            output(ringtune(["profile", "export", "--format", "postgresql"]).arg(&path)).unwrap();
        cluster.configure(&settings).unwrap();
        cluster.start().unwrap();
        let shown = "SELECT current_setting('effective_io_concurrency'), \
            current_setting('io_combine_limit'), current_setting('io_max_combine_limit')";
        assert_eq!(cluster.sql(shown).unwrap(), expected);
        assert_eq!(
            cluster.sql("SHOW ringtune.max_depth").unwrap(),
            depth.min(1000).to_string()
        );
        assert_eq!(
            cluster
                .sql("SELECT count(error) FROM pg_file_settings")
                .unwrap(),
            "0"
        );
        cluster.stop().unwrap();
    }
}
