//! The full search: every combination of the settings below, restarts included.

use anyhow::Result;

use crate::rig::{Rig, Setup};

const METHODS: [&[&str]; 4] = [
    &[],
    &["io_workers = 32"],
    &["io_method = sync"],
    &["io_method = io_uring"],
];
const LIMITS: [&[&str]; 2] = [&[], &["shared_buffers = 512MB", "io_max_concurrency = 256"]];
const CONCURRENCIES: [u32; 5] = [0, 16, 64, 128, 256];
const PRELOAD: &str = "session_preload_libraries = ringtune";

/// How many go on to each stage after the first, and for how long each then runs.
const STAGES: [(usize, f64); 2] = [(8, 300.0), (3, 900.0)];

/// With the extension installed, only combinations that load it are tried: the part without it
/// shows how far behind the others are.
pub fn best(rig: &Rig, query: &str, is_installed: bool) -> Result<Setup> {
    let mut field = Vec::new();
    for (method, limits) in METHODS
        .iter()
        .flat_map(|method| LIMITS.map(|limits| (method, limits)))
    {
        let lines = method
            .iter()
            .chain(limits)
            .copied()
            .chain(is_installed.then_some(PRELOAD));
        let server = Setup(lines.map(str::to_owned).collect());
        rig.configure(&server)?;
        // Without the extension, 0 is one read at a time.
        for concurrency in CONCURRENCIES
            .into_iter()
            .filter(|depth| is_installed || *depth > 0)
        {
            let line = format!("effective_io_concurrency = {concurrency}");
            let time = rig.time(query, &format!("SET {line}"), 100.0)?;
            field.push((time, Setup([&server.0[..], &[line]].concat())));
        }
    }
    let rank =
        |field: &mut Vec<(f64, Setup)>| field.sort_by(|one, other| one.0.total_cmp(&other.0));
    for (count, for_ms) in STAGES {
        rank(&mut field);
        field.truncate(count);
        for (time, setup) in &mut field {
            rig.configure(setup)?;
            *time = rig.time(query, "", for_ms)?;
        }
    }
    rank(&mut field);
    Ok(field.swap_remove(0).1)
}
