//! `ringtune trace`: its targets, its report and its refusals.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use ringtune_tests::fio::{self, Job};
use ringtune_tests::product::{
    program, refusal, require_root, ringtune, scratch, succeed, unprivileged,
};
use ringtune_tests::ring::{IOSQE_ASYNC, Ring};
use ringtune_tests::tmux::Tmux;

use crate::rig::{
    BLOCK, Data, FILE_BYTES, Report, Running, Tracer, block, read_blocks, slow_data, wait_until,
};

/// The words of a job's command.
fn words(job: &Job) -> Vec<OsString> {
    let command = job.command();
    let arguments = command.get_args().map(OsString::from);
    [command.get_program().into()]
        .into_iter()
        .chain(arguments)
        .collect()
}

/// An io_uring program that is busy until it is dropped, and that no trace should count.
fn neighbour(data: &Data) -> Running {
    let job = Job::new(&data.path).set("thread", 1).set("rate_iops", 5000);
    let mut command = job.lasting(Duration::from_secs(120)).command();
    let running = Running::start(command.stdout(Stdio::null()));
    wait_until("the neighbour has a ring", || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", running.pid())).expect("it runs");
        let mut links = descriptors
            .flatten()
            .flat_map(|entry| fs::read_link(entry.path()));
        links.any(|link| link == Path::new("anon_inode:[io_uring]"))
    });
    running
}

/// A shell that reads the file once with fio, as soon as it is given a line.
fn waiting_reader(data: &Data) -> Running {
    let mut shell = Command::new("sh");
    shell.args(["-c", "read -r _; \"$@\"; exit", "sh"]);
    shell.args(words(&Job::new(&data.path).set("bs", BLOCK)));
    Running::start(shell.stdin(Stdio::piped()).stdout(Stdio::null()))
}

fn let_finish(reader: &mut Running) {
    writeln!(reader.0.stdin.as_mut().expect("it is piped")).expect("it waits");
    assert!(reader.0.wait().expect("a status").success());
}

#[test]
fn requests_and_bytes_equal_fios_beside_a_busy_neighbour() {
    require_root();
    let data = Data::new();
    let _neighbour = neighbour(&data);
    let mixed = Job::new(&data.path)
        .set("rw", "randrw")
        .set("bsrange", "4k-64k")
        .set("iodepth", 8);
    let forms = [
        mixed.clone().set("numjobs", 3),
        mixed.clone().set("nonvectored", 0).set("force_async", 3),
        mixed
            .clone()
            .set("direct", 1)
            .set("fixedbufs", 1)
            .set("registerfiles", 1),
        mixed.set("sqthread_poll", 1).set("size", "1m"),
    ];
    let json = data.folder.path().join("report.json");
    for job in forms {
        let mut trace = ringtune(["trace", &format!("--json={}", json.display()), "--"]);
        let output = succeed(trace.args(words(&job))).stdout;
        // The text report follows fio's.
        let text = String::from_utf8_lossy(&output);
        let (theirs, ours) = text.split_once("Traced fio").expect("both reports");
        let fio = fio::Report::parse(theirs.as_bytes()).expect("fio's report");
        let kernel = Report::parse(&fs::read(&json).expect("a report")).kernel;
        for (flow, side) in [
            (kernel.totals.reads, fio.read),
            (kernel.totals.writes, fio.write),
        ] {
            assert_eq!(
                (flow.submitted, flow.completed, flow.bytes),
                (side.ios, side.ios, side.bytes),
                "{job:?}"
            );
        }
        assert_eq!(
            kernel.processes().len(),
            fio.json["jobs"].as_array().expect("jobs").len()
        );
        assert_eq!((kernel.uring.in_flight, kernel.lost), (0, 0));
        assert!(!ours.contains("os error"), "{ours}");
        assert!(
            ours.contains(&format!("{} submitted", fio.read.ios + fio.write.ios)),
            "{ours}"
        );
    }
}

#[test]
fn a_process_is_followed_into_its_children_until_it_exits() {
    let data = Data::new();
    let (_neighbour, mut reader) = (neighbour(&data), waiting_reader(&data));
    let mut tracer = Tracer::start(&["--pid", &reader.pid()]);
    let_finish(&mut reader);
    tracer.wait_for_note(&format!("process {} has ended", reader.pid()));
    assert_eq!(tracer.report().kernel.uring.bytes, FILE_BYTES);
}

/// A cgroup of the test's own, with one below it.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new() -> Self {
        let mounts = fs::read_to_string("/proc/mounts").expect("the mounts");
        let mount = mounts.lines().find(|line| line.contains(" cgroup2 "));
        let root = mount
            .and_then(|line| line.split(' ').nth(1))
            .expect("not run: no cgroup2");
        let cgroup = Self(Path::new(root).join(format!("ringtune-test-{}", std::process::id())));
        fs::create_dir_all(cgroup.0.join("below")).expect("not run: cannot make a cgroup");
        cgroup
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.0.join("below")).and_then(|()| fs::remove_dir(&self.0));
    }
}

#[test]
fn a_cgroup_takes_in_those_below_it_and_no_others() {
    let (data, cgroup) = (Data::new(), Cgroup::new());
    let (_neighbour, mut reader) = (neighbour(&data), waiting_reader(&data));
    fs::write(cgroup.0.join("below/cgroup.procs"), reader.pid()).expect("it moves");
    let tracer = Tracer::start(&["--cgroup", cgroup.0.to_str().expect("a plain path")]);
    let_finish(&mut reader);
    assert_eq!(tracer.stop().kernel.uring.bytes, FILE_BYTES);
}

#[test]
fn the_whole_host_is_shown_by_process() {
    let data = Data::new();
    let neighbour = neighbour(&data);
    let mut tracer = Tracer::start(&["--all", "--interval", "100ms"]);
    read_blocks(&data.open(), 300, 1, 0);
    tracer.wait_for_note("IOPS");
    let processes = tracer.stop().kernel.processes();
    let reads_of = |pid| {
        processes
            .iter()
            .find(|row| row.pid == pid)
            .map(|row| row.totals.reads.completed)
    };
    assert_eq!(reads_of(std::process::id()), Some(300));
    assert!(reads_of(neighbour.0.id()).is_some());
}

#[test]
fn a_tracer_inside_a_pid_namespace_finds_its_target() {
    require_root();
    let data = Data::new();
    let _neighbour = neighbour(&data);
    let mut command = Command::new("unshare");
    command
        .args(["--pid", "--fork", "--mount-proc"])
        .arg(program("ringtune"));
    command
        .args(["trace", "--json", "--"])
        .args(words(&Job::new(&data.path)));
    let kernel = Report::parse(&succeed(command.env_remove("SUDO_UID")).stdout).kernel;
    assert_eq!(kernel.uring.bytes, FILE_BYTES);
    assert!(
        (2..100).contains(&kernel.rings[0].pid),
        "{}",
        kernel.rings[0].pid
    );
}

#[test]
fn slow_requests_are_listed_whether_ended_or_outstanding() {
    let (disk, data) = slow_data(Duration::from_millis(600));
    let (cached, direct, mut ring) = (Data::new().open(), data.open_direct(), Ring::new(1, 0));
    let pid = std::process::id().to_string();
    let mut tracer = Tracer::start(&["--pid", &pid, "--slow", "500ms", "--interval", "100ms"]);
    ring.run(1000, 1, |number| block(&cached, number));
    ring.run(1, 1, |_| block(&direct, 1));
    tracer.wait_for_note(" took ");
    disk.set_delay(Duration::from_secs(3)).expect("a delay");
    ring.submit([block(&direct, 2)]);
    tracer.wait_for_note("has been outstanding");
    let report = tracer.stop();
    ring.reap_all(1);

    let listed = report.json["slow"]["requests"].as_array().expect("a list");
    let fields =
        |row: &serde_json::Value| ["offset", "size_bytes", "result"].map(|key| row[key].as_u64());
    let mut listed: Vec<_> = listed.iter().map(fields).collect();
    listed.sort();
    let size = Some(8192);
    assert_eq!(
        listed,
        [[Some(37 * 8192), size, size], [Some(74 * 8192), size, None]]
    );
    assert!(!report.kernel.uring.max_is_sampled);
}

#[test]
fn a_missing_probe_costs_only_its_own_figure() {
    let file = Data::new().open_cold();
    let trace = |without| {
        let tracer = Tracer::start(&[
            "--pid",
            &std::process::id().to_string(),
            "--without",
            without,
        ]);
        read_blocks(&file, 200, 4, IOSQE_ASYNC);
        let kernel = tracer.stop().kernel;
        assert_eq!(kernel.uring.completed, 200);
        let [missing] = &kernel.missing[..] else {
            panic!("{:?}", kernel.missing)
        };
        assert!(
            without.split(',').all(|hook| missing.reason.contains(hook)),
            "{missing:?}"
        );
        kernel
    };
    let kernel = trace("io_wq_submit_work,mm_filemap_get_pages");
    assert_eq!(kernel.missing[0].figure, "dispatch_ns");
    assert!(kernel.uring.dispatch_ns.is_none() && kernel.totals.reads.dispatch.count == 0);
    assert!(kernel.uring.handover_ns.is_some() && !kernel.block.is_empty());

    let kernel = trace("block_rq_issue");
    assert_eq!(kernel.missing[0].figure, "block");
    assert!(kernel.uring.dispatch_ns.is_some());
}

#[test]
fn a_commands_status_passes_through() {
    require_root();
    let output = ringtune(["trace", "--", "sh", "-c", "exit 7"])
        .output()
        .expect("it starts");
    assert_eq!(output.status.code(), Some(7));
    assert!(String::from_utf8_lossy(&output.stdout).contains("no-io-uring"));
}

#[test]
fn on_a_terminal_it_draws_and_then_reports() {
    require_root();
    let data = Data::new();
    let busy = neighbour(&data);
    let tmux = Tmux::start(
        120,
        50,
        &[&program("ringtune"), &"trace", &"--pid", &busy.pid()],
    );
    tmux.wait_for(&format!("trace process {}", busy.pid()));
    tmux.press(&["q"]);
    assert_eq!(tmux.wait_for_exit(), 0);
    tmux.wait_for("buffered reads, inline");
    tmux.assert_restored();
}

#[test]
fn each_bad_target_gets_its_own_message() {
    let folder = scratch();
    let path = folder.path().to_str().expect("a plain path");
    let cases: [(&[&str], &str); 8] = [
        (&["--pid", "4194305"], "there is no process 4194305"),
        (&["--pid", "0"], "--pid"),
        (&["--cgroup", path], "is not a cgroup"),
        (&["--cgroup", "/no/such/cgroup"], "is not a cgroup"),
        (&["--", "/no/such/program"], "cannot start /no/such/program"),
        (&["--all", "--slow", "soon"], "--slow"),
        (&["--all", "--pid", "1"], "cannot be used with"),
        (&[], "required"),
    ];
    require_root();
    for (arguments, expected) in cases {
        let said = refusal(ringtune(["trace"]).args(arguments));
        assert!(said.contains(expected), "{arguments:?}: {said}");
    }
    let said = refusal(unprivileged(folder.path()).args(["trace", "--all"]));
    assert!(said.contains("CAP_BPF") && said.contains("sudo"), "{said}");
}
