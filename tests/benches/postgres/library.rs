//! What the steering library adds to a submit call.

use std::process::Command;

use anyhow::Result;
use ringtune_tests::postgres::{Requests, output};
use ringtune_tests::{pairs, product};

pub fn measure() -> Result<()> {
    let requests = Requests::build(&[]);
    let [program, arguments @ ..] = requests.arguments("cost", 0);
    // The program's reads are small, shallow and inline, so `pg19` judges each and changes none.
    let policies = [None, Some("pg19"), Some("async")];
    let rounds = pairs::interleave(policies.len(), |rival| {
        let mut command = Command::new(&program);
        if let Some(policy) = policies[rival] {
            command = product::ringtune(["steer", "--policy", policy, "--"]);
            command.arg(&program);
        }
        let printed = output(command.args(&arguments)).expect("the program runs");
        printed
            .lines()
            .next()
            .and_then(|line| line.parse().ok())
            .expect("nanoseconds")
    });
    println!("library");
    for (name, rival, baseline) in [("a submit call", 1, 0), ("identifying a descriptor", 2, 1)] {
        let added = rounds.difference(rival, baseline);
        println!(
            "  {name}: {:.1} ns ({:.1} to {:.1})",
            added.median, added.low, added.high
        );
    }
    Ok(())
}
