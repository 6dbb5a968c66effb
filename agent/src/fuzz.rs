//! Fuzz targets: parsers, each with valid input and with what must hold of whatever it takes or says.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use ringtune_fuzz::{as_file, as_text, taken, target};
use ringtune_model::frame::{Command, Frame, Subject};
use ringtune_model::kernel::{Device, Ring, Snapshot};
use ringtune_model::{Change, Direction, Key, Observation, Policy, TunerStatus};
use ringtune_tui::Clock;
use tempfile::NamedTempFile;
use uring_engine::tune::{Config, Memory, Tuner};
use uring_engine::wire::{
    Channel, Envelope, LARGEST_REQUEST_BYTES, Order, Reply, Request, Slice, VERSION,
};

use crate::output::{Lines, Recorder, Recording};
use crate::workload::read;
use crate::{commands, output, service, tuning};

/// A channel that has been sent `input`, and then closed.
fn channel_of(input: &[u8]) -> Channel {
    let (mut theirs, ours) = UnixStream::pair().unwrap();
    theirs.write_all(input).unwrap();
    Channel::new(ours, Duration::from_secs(60), LARGEST_REQUEST_BYTES)
}

fn line(message: &impl serde::Serialize) -> String {
    serde_json::to_string(message).unwrap() + "\n"
}

#[test]
fn times_of_day() {
    let clock = Clock::local();
    let parse = move |text: &str| {
        taken(clock.parse(text, 1_800_000_000_000))
            .map(|time| clock.date_and_time(time))
            .is_some()
    };
    target!(
        "times_of_day",
        2000,
        ["03:12", "03:12:45", "2026-03-01 03:12:45"],
        as_text(parse),
    );
}

#[test]
fn block_lists() {
    let parse = |path: &Path| {
        taken(read::order::list::read(path, 2000))
            .inspect(|list| assert!((0..list.count()).all(|step| list.at(step) < 2000)))
            .is_some()
    };
    target!(
        "block_lists",
        1000,
        [
            &b"0\n17\n1999\n"[..],
            b"# hot\r\n\"5\",\r\n\r\n 6 \r\n",
            b"\xff\xfe1\x002\x00\n\x00",
        ],
        as_file(parse),
    );
}

#[test]
fn range_lists() {
    let parse = |path: &Path| {
        taken(read::order::list::read_ranges(path, 2000))
            .inspect(|list| assert!((0..list.count()).all(|step| list.at(step).end <= 2000)))
            .is_some()
    };
    let seeds = [&b"0 1\n17 0\n1000 1000\n"[..], b"# hot\r\n\"5\",6;\r\n"];
    target!("range_lists", 1000, seeds, as_file(parse));
}

#[test]
fn phases() {
    let parse = |text: &str| taken(read::load::Load::default().changed_by(text)).is_some();
    let seeds = [
        "path=a,workload=random,read-size=32KiB,direct,evict=off",
        "yield=4,passes=2,duration=2s,work=4,rate=100MiB,limit=9",
    ];
    target!("phases", 2000, seeds, as_text(parse));
}

#[test]
fn sweep_tables() {
    let parse = |text: &str| {
        taken(commands::SweepTable::parse(text))
            .map(|table| table.break_even_depth(1))
            .is_some()
    };
    let seed = "nblocks\tiod\tasync\tbw_gib_s\tlat_usec\n1\t1\t0\t4.2\t1.5\n1\t1\t1\t1.7\t3.9\n";
    target!("sweep_tables", 1000, [seed], as_text(parse));
}

#[test]
fn agent_settings() {
    let parse = |text: &str| {
        taken(service::Settings::parse(text))
            .map(|settings| settings.to_string())
            .is_some()
    };
    let terse = "metrics='[::1]:80'\nsocket='/a/b.sock'\nstate='/c'\nrecord_limit=65536\ninterval='1s'\n\
         max_p99='1ms'\n[program.db]\npolicy='pg19'\nobserve=true";
    target!(
        "agent_settings",
        1000,
        [include_str!("../../packaging/agent.toml"), terse],
        as_text(parse),
    );
}

#[test]
fn agent_mode() {
    target!(
        "agent_mode",
        1000,
        ["version = 1\nmode = \"off\"\n"],
        as_text(|text| taken(tuning::parse_mode(text)).is_some()),
    );
}

#[test]
fn http_requests() {
    let parse = |input: &[u8]| {
        service::respond(input, String::new)
            .unwrap()
            .starts_with("HTTP/1.1 200")
    };
    target!(
        "http_requests",
        2000,
        [
            "GET /metrics?a=1 HTTP/1.1\r\nHost: a\r\n\r\n",
            "HEAD /metrics HTTP/1.0\n\n",
        ],
        parse,
    );
}

#[test]
fn control_requests() {
    let set = Command::Set {
        subject: 0,
        key: Key::Depth,
        value: "8".into(),
    };
    let requests = [
        Request::Off,
        Request::Command(set),
        Request::Tune {
            direction: Direction::Read,
            stock: Policy::PG18,
        },
    ];
    let seeds = requests.map(|request| {
        line(&Envelope {
            version: VERSION,
            request,
        })
    });
    target!("control_requests", 2000, seeds, |input: &[u8]| {
        taken(channel_of(input).receive_request()).is_some()
    });
}

#[test]
fn control_orders() {
    let orders = [
        Order::Apply(Policy::PG19),
        Order::Measure { stats: true },
        Order::Kernel(Box::default()),
    ];
    let parse = |input: &[u8]| {
        let (order, control) = (
            taken(channel_of(input).reply()),
            uring_engine::Control::default(),
        );
        if let Some(Order::Apply(policy)) = order {
            control.set_policy(Direction::Read, policy);
        }
        order.is_some() && control.policy(Direction::Read).depth > 0
    };
    target!(
        "control_orders",
        1000,
        orders.map(|order| line(&Reply::Ok(order))),
        parse,
    );
}

/// Any user can send these to a tuner in the agent, whose state goes into root's frames and files.
#[test]
fn control_slices() {
    let slice = |rate: u64, device_bytes| {
        let mut seen = Observation::default();
        (seen.elapsed_ns, seen.active_ns, seen.consumers) = (6_000_000, 6_000_000, 1);
        (
            seen.ios,
            seen.io_blocks,
            seen.bytes,
            seen.full_ios,
            seen.in_flight_sum,
        ) = (rate, 16 * rate, rate << 17, rate, 4 * rate);
        (seen.wait_ns, seen.submit_ns, seen.cpu_ns, seen.p99_ns) = (
            Some(1_000_000),
            Some(3_000_000),
            Some(6_000_000),
            Some(90_000),
        );
        (seen.demand, seen.spare_cores, seen.device_bytes) =
            (Some(1.0), Some(1.0), Some(device_bytes));
        line(&Slice {
            observation: seen,
            stats: None,
        })
    };
    let parse = |input: &[u8]| {
        let (mut channel, mut slices) = (channel_of(input), Vec::new());
        while let Some(seen) = taken(channel.receive())
            .and_then(|slice: Slice| taken(service::checked(slice.observation)))
        {
            slices.push(seen);
        }
        let mut tuner = Tuner::new(Config::default(), Memory::default());
        // Each lasts for a while, as a load does, or no trial would start.
        for seen in slices.iter().flat_map(|seen| [seen; 15]).cycle().take(300) {
            tuner.observe(seen);
            tuner.policy().validate().unwrap();
            assert!(
                tuner.patience() >= Duration::from_micros(500),
                "{:?}",
                tuner.patience()
            );
        }
        serde_json::from_str::<TunerStatus>(&line(&tuner.status())).unwrap();
        slices.len() >= 2
    };
    target!(
        "control_slices",
        500,
        [
            slice(200, 0) + &slice(300, 0),
            slice(20, 20 << 17) + &slice(90, 90 << 17) + &slice(0, 0),
        ],
        parse,
    );
}

fn busy_frame() -> Frame {
    let (mut ring, mut device, mut kernel) =
        (Ring::default(), Device::default(), Snapshot::default());
    (
        ring.totals.reads.submitted,
        ring.totals.reads.completed,
        ring.totals.reads.bytes,
    ) = (5000, 5000, 5000 << 13);
    ring.shapes.latency_ns.record(9000);
    (device.requests, device.shapes) = (1, ring.shapes.clone());
    kernel.set_totals(ring.totals);
    (kernel.rings, kernel.block) = (vec![ring], vec![device]);
    let (mut subject, mut tuner) = (
        Subject::new("db 7", Direction::Read, Policy::PG19),
        TunerStatus::new(Policy::PG19),
    );
    tuner
        .changes
        .push(Change::new(5, Policy::PG18, Policy::PG19, "it won"));
    (subject.tuner, subject.stream) = (Some(tuner), Some(Default::default()));
    Frame {
        unix_ms: 1,
        interval_ns: 1000,
        kernel: Some(kernel),
        subjects: vec![subject],
        notices: vec!["a".into()],
        ..Frame::default()
    }
}

fn print(frame: &Frame) {
    let lines = [Lines::default().news(frame), vec![Lines::figures(frame)]].concat();
    assert!(
        lines.iter().all(|line| !line.contains(char::is_control)),
        "{lines:?}"
    );
}

#[test]
fn recordings() {
    let file = NamedTempFile::new().unwrap();
    let mut recorder = Recorder::open(file.path(), 1 << 20).unwrap();
    assert_eq!(
        [Frame::default(), busy_frame()].map(|frame| recorder.record(&frame)),
        [None, None]
    );
    let parse = |path: &Path| {
        let played = taken(Recording::open(path)).inspect(|recording| {
            (0..=recording.last())
                .flat_map(|number| recording.frame(number))
                .for_each(|frame| print(&frame))
        });
        // Whatever it holds, going on with it must not panic either.
        drop(Recorder::open(path, 1 << 20));
        played.is_some()
    };
    target!(
        "recordings",
        500,
        [std::fs::read(file.path()).unwrap()],
        as_file(parse),
    );
}

/// A checksum keeps most mutants of a recording from its frames, so those are mutated apart.
#[test]
fn frames() {
    let parse = |input: &[u8]| {
        let frame = serde_json::from_slice::<Frame>(input).inspect(print);
        frame
            .map(|frame| {
                frame
                    .kernel
                    .map(|kernel| (output::kernel::summary(&kernel), kernel.processes()))
            })
            .is_ok()
    };
    target!("frames", 500, [line(&busy_frame())], parse);
}
