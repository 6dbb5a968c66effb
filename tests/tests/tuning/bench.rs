//! `ringtune bench`, in runs far too short to say anything of speed.

use std::fs;

use ringtune_tests::product::{self, ringtune};
use serde_json::Value;

#[test]
fn it_measures_every_rival_writes_its_files_and_resumes() {
    let folder = product::scratch();
    let out = folder.path().join("out");
    let bench = |options: &str| {
        let mut command =
            ringtune("bench --json --size=16MiB --cells=cached-8k-1core,slow-direct-8k".split(' '));
        command
            .args(options.split(' '))
            .arg("--dir")
            .arg(folder.path())
            .arg("--out")
            .arg(&out);
        command
    };
    let rounds = |report: &Value| {
        report["samples"]["cells"]["cached-8k-1core"]["rounds"]
            .as_array()
            .unwrap()
            .clone()
    };

    let first = product::json(&mut bench("--duration=200ms --pairs=1"));
    let over = first["cells"][0]["auto_over"].as_object().unwrap();
    assert_eq!(
        over.keys().collect::<Vec<_>>(),
        [
            "async",
            "best",
            "fio",
            "inline",
            "pg18",
            "pg19",
            "pg19-tuned"
        ]
    );
    assert!(
        over.values()
            .all(|ratio| ratio["median"].as_f64().unwrap() > 0.0)
    );
    assert_eq!(first["targets"][0]["verdict"], "unresolved");
    assert_eq!(first["targets"][4]["verdict"], "not run");
    let claims = first["targets"].as_array().unwrap().last().unwrap();
    assert!(
        claims["claim"].to_string().contains("within 20%"),
        "{claims}"
    );
    assert_eq!(claims["verdict"], "not run");
    assert_eq!(
        first["notes"][0],
        "slow-direct-8k was not run: no --slow-dir was given"
    );
    for name in ["bench.txt", "bench.json", "bench.svg"] {
        assert!(
            fs::read_to_string(out.join(name))
                .unwrap()
                .contains("cached-8k-1core"),
            "{name}"
        );
    }

    assert!(product::refusal(&mut bench("--duration=200ms")).contains("--resume"));
    assert!(product::refusal(&mut bench("--duration=300ms --resume")).contains("other options"));
    let stopped = product::json(&mut bench(
        "--duration=200ms --pairs=900 --resume --stop-after=1us",
    ));
    assert!(rounds(&stopped).len() <= 2 && stopped["notes"].to_string().contains("--resume"));
    let resumed = product::json(&mut bench("--duration=200ms --pairs=2 --resume"));
    let auto = |report: &Value| rounds(report)[0]["auto"].as_f64().unwrap().round();
    assert_eq!((rounds(&resumed).len(), auto(&resumed)), (2, auto(&first)));
    assert_eq!(
        fs::read_dir(folder.path()).unwrap().count(),
        1,
        "no scratch file is left"
    );
}
