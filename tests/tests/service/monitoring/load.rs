//! A load that gives an agent something to show in every metric.

use std::fs::{self, File};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use ringtune_tests::direct;
use ringtune_tests::postgres::Requests;
use ringtune_tests::product::noise_file;
use ringtune_tests::ring::{IOSQE_ASYNC, Request, Ring};
use ringtune_tests::service::{Agent, Dialogue};
use ringtune_tests::slow_disk::SlowDisk;

/// The name of its table.
pub const SECRET: &str = "secret";

pub struct Load {
    ring: Ring,
    cached: File,
    device: File,
    extension: UnixDatagram,
    _programs: [Dialogue; 2],
    _requests: Requests,
    _disk: SlowDisk,
}

impl Load {
    /// Starts `agent` under `wrapper` too, once its state knows the knee of the load's disk.
    pub fn start(agent: &mut Agent, wrapper: &[&str]) -> Self {
        let disk = SlowDisk::builder().delay(Duration::from_millis(2));
        let disk = disk.start().unwrap();
        let name = disk.device().file_name().unwrap().display();
        let curve = "request_bytes = 8192\npoints = '1:400 2:800 16:800'";
        let profiles = agent.path("agent.state/profiles");
        fs::create_dir_all(&profiles).unwrap();
        fs::write(
            profiles.join(format!("device-{name}.toml")),
            format!("version = 1\n[curve.1]\n{curve}\ndevice = '{name}'\n[end]"),
        )
        .unwrap();
        agent.start_under(wrapper);

        let extension = UnixDatagram::unbound().unwrap();
        extension.connect(agent.path("agent.postgres")).unwrap();
        noise_file(&agent.path("cached"), 1 << 20, 1);
        let requests = Requests::build(&[]);
        let missed = crate::told::lose_steering(agent, &requests);
        Self {
            ring: Ring::new(1, 0),
            cached: File::open(agent.path("cached")).unwrap(),
            device: direct::open(disk.device()).unwrap(),
            extension,
            _programs: [Dialogue::reader(agent, &agent.data(), 0), missed],
            _requests: requests,
            _disk: disk,
        }
    }

    /// Small hand-overs, which are a finding; reads of the disk; a failure; and a scan's report.
    pub fn step(&mut self) {
        let small = |_| Request::read(&self.cached, 8192, 0).with(IOSQE_ASYNC);
        self.ring.run(2000, 1, small);
        (self.ring).run(40, 1, |_| Request::read(&self.device, 8192, 0));
        self.ring.submit([Request::unknown()]);
        self.ring.reap();
        let mut report = crate::postgres::report(1, SECRET, 5);
        report[88..92].copy_from_slice(b"shop");
        self.extension.send(&report).unwrap();
    }
}
