//! The shipped alert rules and Grafana dashboard, and the names that the metrics keep private.

mod load;
mod prometheus;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use ringtune_tests::product::{checkout, succeed};
use ringtune_tests::service::{Agent, BRISK, PATIENCE, wait_until};
use rustix::process::Signal;
use serde_json::Value;

use load::{Load, SECRET};
use prometheus::Prometheus;

fn shipped(name: &str) -> PathBuf {
    checkout().join("packaging/monitoring").join(name)
}

#[test]
fn promtool_accepts_the_rules_and_each_fires_in_a_case() {
    let promtool = |verb, name| {
        let mut command = Command::new("promtool");
        succeed(command.args([verb, "rules"]).arg(shipped(name)));
        fs::read_to_string(shipped(name)).unwrap()
    };
    let (rules, cases) = (
        promtool("check", "alerts.yml"),
        promtool("test", "alerts-test.yml"),
    );
    let alerts = Vec::from_iter(
        rules
            .lines()
            .filter_map(|line| line.split_once("- alert: ")),
    );
    assert!(
        alerts
            .iter()
            .any(|(_, name)| *name == "RingtuneSteeringGone")
    );
    for (_, name) in alerts {
        assert!(cases.contains(&format!("- alertname: {name}\n")), "{name}");
    }
}

/// Each query of the dashboard, with its variables filled in, and its legend.
fn dashboard_queries(instance: &str) -> Vec<(String, String)> {
    let dashboard: Value =
        serde_json::from_slice(&fs::read(shipped("grafana.json")).unwrap()).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    // Grafana answers this one itself, with the values of a label.
    let hosts = text(&dashboard["templating"]["list"][1]["query"]);
    let hosts = hosts.strip_prefix("label_values(").unwrap();
    let (metric, label) = hosts.trim_end_matches(')').split_once(", ").unwrap();
    let mut queries = vec![(metric.into(), format!("{{{{{label}}}}}"))];
    for panel in dashboard["panels"].as_array().unwrap() {
        assert!(panel["panels"].is_null(), "a folded row would hide queries");
        for target in panel["targets"].as_array().into_iter().flatten() {
            let query = text(&target["expr"]).replace("$instance", instance);
            let query = query.replace("$__rate_interval", "1m");
            queries.push((query, text(&target["legendFormat"])));
        }
    }
    queries
}

/// A query can give data though one of its metrics does not exist, so each is asked for alone.
fn check_names(server: &Prometheus, query: &str) -> Result<(), String> {
    let words = query.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    for name in words.filter(|word| word.starts_with("ringtune_")) {
        if server.query(name)?.is_empty() {
            return Err(format!("there is no metric {name}"));
        }
    }
    Ok(())
}

/// A query must give a number, with every label that its legend shows.
fn check(server: &Prometheus, query: &str, legend: &str) -> Result<(), String> {
    check_names(server, query)?;
    let labels = Vec::from_iter(legend.split("{{").filter_map(|rest| rest.split_once("}}")));
    let shows = |series: &Value| {
        let has = |&(label, _): &(&str, &str)| series["metric"][label].is_string();
        series["value"][1] != "NaN" && labels.iter().all(has)
    };
    match server.query(query)?.iter().any(shows) {
        true => Ok(()),
        false => Err("it shows nothing".into()),
    }
}

#[test]
fn every_query_has_an_answer_from_a_prometheus_that_scrapes_a_loaded_agent() {
    let mut agent = Agent::prepare(BRISK);
    let mut load = Load::start(&mut agent, &["env"]);
    let server = Prometheus::scraping(&agent);
    let mut left = dashboard_queries(&agent.metrics_address());
    assert!(left.len() > 20, "{left:?}");
    let deadline = Instant::now() + PATIENCE;
    while !left.is_empty() {
        load.step();
        let mut faults = Vec::new();
        left.retain(|(query, legend)| {
            let checked = check(&server, query, legend);
            (checked.map_err(|why| faults.push(format!("{query}: {why}")))).is_err()
        });
        assert!(Instant::now() < deadline, "{}", faults.join("\n"));
    }

    let rules = server.ask("rules").unwrap();
    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        assert_eq!(rule["health"], "ok", "{rule}");
        wait_until(&format!("the metrics of {rule} exist"), || {
            load.step();
            check_names(&server, rule["query"].as_str().unwrap()).is_ok()
        });
    }
    wait_until("the lost steering raises its alert", || {
        let alert = r#"ALERTS{alertname="RingtuneSteeringGone"}"#;
        check(&server, alert, "{{process}}").is_ok()
    });

    for (query, legend, fault) in [
        ("rate(ringtune_none_total[1m])", "", "no metric"),
        ("ringtune_mode or ringtune_none", "", "no metric"),
        ("ringtune_mode{none='a'}", "", "nothing"),
        ("sum by (none) (ringtune_mode)", "{{none}}", "nothing"),
        ("sum(ringtune_mode", "", "parse error"),
    ] {
        let why = check(&server, query, legend).unwrap_err();
        assert!(why.contains(fault), "{query}: {why}");
    }
}

#[test]
fn no_metric_gives_a_name_that_proc_hides_until_that_is_asked_for() {
    const NAMING: [(&str, &str); 5] = [
        ("process_bytes_total", "reader"),
        ("policy", "reader"),
        ("gain_share", "reader"),
        ("steering_gone", "requests"),
        ("postgres_saved_estimate_seconds_total", SECRET),
    ];
    let mut agent = Agent::prepare(BRISK);
    let hide = r#"mount -t proc -o hidepid=2 proc /proc && exec "$@""#;
    let mut load = Load::start(&mut agent, &["unshare", "--mount", "sh", "-c", hide, "sh"]);
    let all_show = |page: &str, instead: Option<&str>| {
        NAMING.iter().all(|(metric, name)| {
            let (start, name) = (format!("ringtune_{metric}{{"), instead.unwrap_or(name));
            (page.lines()).any(|line| line.starts_with(&start) && line.contains(name))
        })
    };
    wait_until("each has its figure, unnamed", || {
        load.step();
        let page = agent.metrics();
        for label in ["process", "user", "database", "table", "query_id"] {
            let opening = format!("{label}=\"");
            let mut values = page.split(&opening).skip(1);
            assert!(values.all(|rest| rest.starts_with("(other)\"")), "{page}");
        }
        assert!(!page.contains(SECRET), "{page}");
        all_show(&page, Some("(other)"))
    });

    agent.configure(&format!("{BRISK}share_names = true"));
    agent.signal(Signal::HUP);
    wait_until("each is named", || all_show(&agent.metrics(), None));
}
