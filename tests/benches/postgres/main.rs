//! One PostgreSQL cluster, started in turn stock, steered and with `io_method=worker`; and the cost
//! of the steering library. docs/benchmarks/postgresql.md gives the method.

mod library;
mod loads;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use loads::{Figures, Load};
use ringtune_model::Ratio;
use ringtune_tests::postgres::Cluster;
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use ringtune_tests::{pairs, product};

/// The length of one run, and of the one in which the tuner first meets a load.
const RUN: Duration = Duration::from_secs(1);
const LEARNING: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, PartialEq)]
enum Rival {
    Stock,
    WorkerMethod,
    /// Under `steer`, with these options.
    Steered(&'static str),
}

impl Rival {
    fn is_tuned(self) -> bool {
        matches!(self, Self::Steered(options) if !options.contains("--policy"))
    }

    fn name(self) -> String {
        match self {
            Self::Stock => "stock".into(),
            Self::WorkerMethod => "io_method=worker".into(),
            Self::Steered(options) => format!("steer {options}").trim().into(),
        }
    }
}

/// Starts the server afresh, so that no rival inherits another's kernel workers or pays for its
/// probes. A tuner goes on from what it learned in its last run.
fn run(
    cluster: &Cluster,
    rival: Rival,
    load: &Load,
    length: Duration,
    profiles: &Path,
) -> Result<Figures> {
    let method = if rival == Rival::WorkerMethod {
        "worker"
    } else {
        "io_uring"
    };
    cluster.configure(&format!(
        "io_method = {method}\nmax_connections = 100\n{}",
        load.settings
    ))?;
    let profile = profiles.join(format!("{} {}", load.name, rival.name()));
    let saved = profile.to_string_lossy();
    let steer = match rival {
        Rival::Steered(options) => {
            let mut options: Vec<_> = options.split_whitespace().collect();
            if rival.is_tuned() {
                options.extend(["--save-profile", &saved]);
            }
            if profile.exists() {
                options.extend(["--start-from", &saved]);
            }
            Some(cluster.start_steered(&options))
        }
        Rival::Stock | Rival::WorkerMethod => cluster.start().map(|()| None)?,
    };
    let figures = (load.measure)(cluster, length)?;
    cluster.stop()?;
    let report = steer.map(|mut steer| steer.report()).unwrap_or_default();
    let changes = report["tuner"]["changes"].as_array().into_iter().flatten();
    for change in changes.filter(|change| !change["reason"].to_string().contains("remembered")) {
        let seconds = change["at_ns"].as_f64().unwrap_or_default() / 1e9;
        let (name, to) = (rival.name(), &change["to"]);
        let [depth, share] = ["async_depth", "async_share"].map(|key| &to[key]);
        println!(
            "  {name}, {seconds:.1} s into {length:?}: from depth {depth}, share {share}: {}",
            change["reason"]
        );
    }
    Ok(figures)
}

fn compare(cluster: &Cluster, load: &Load, profiles: &Path) -> Result<()> {
    println!("{}", load.name);
    let mut rivals = vec![Rival::Stock, Rival::WorkerMethod, Rival::Steered("")];
    rivals.extend(load.also.iter().copied().map(Rival::Steered));
    if std::env::var_os("RINGTUNE_TUNER_ONLY").is_some() {
        rivals = vec![Rival::Stock, Rival::Steered("")];
    }
    for rival in rivals.iter().filter(|rival| rival.is_tuned()) {
        run(cluster, *rival, load, LEARNING, profiles)?;
    }
    let mut results = vec![Vec::new(); rivals.len()];
    pairs::interleave(rivals.len(), |index| {
        let figures = run(cluster, rivals[index], load, RUN, profiles).expect("a run");
        results[index].push(figures);
        0.0
    });
    for (figure, (name, target)) in load.figures.iter().enumerate() {
        let stock = || results[0].iter().map(|figures| figures[figure]);
        println!(
            "  {name}: stock takes {:.2} ms",
            Ratio::of(stock()).expect("a figure").median
        );
        for (rival, runs) in rivals.iter().zip(&results).skip(1) {
            let gains = stock()
                .zip(runs)
                .map(|(stock, figures)| stock / figures[figure]);
            let gain = Ratio::of(gains).expect("a figure");
            let verdict = rival
                .is_tuned()
                .then(|| format!(", target {target}: {}", gain.against(*target)));
            println!(
                "    {gain}  {}{}",
                rival.name(),
                verdict.unwrap_or_default()
            );
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    product::require_root();
    if pairs::wanted("library") {
        library::measure()?;
    }
    let loads: Vec<_> = loads::ALL
        .iter()
        .filter(|load| pairs::wanted(load.name))
        .collect();
    if loads.is_empty() {
        return Ok(());
    }
    let profiles = product::scratch();
    let disk = SlowDisk::builder()
        .size(512 << 20)
        .filesystem(Filesystem::Ext4)
        .limit(Duration::from_secs(3600))
        .delay(Duration::ZERO)
        .start()?;
    let cluster = Cluster::create()?;
    loads::prepare(&cluster, disk.dir())?;
    disk.set_delay(Duration::from_millis(1))?;
    loads
        .iter()
        .try_for_each(|load| compare(&cluster, load, profiles.path()))
}
