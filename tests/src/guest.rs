//! A QEMU guest on one of Debian's kernels, which runs a shell script and powers off.
//!
//! It is emulated, so it shows what is right and nothing about speed. It has busybox, the programs
//! that are copied in, and no network. `/var/tmp` is ext4 on `/dev/nullb0`, and `/dev/nullb1` is
//! free; both keep their data in memory and answer after 1 ms.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::product::{checkout, require, scratch, succeed};

/// The kernels that there are guests for.
pub const SERIES: [&str; 2] = ["6.1", "6.12"];
const LIMIT_SECONDS: &str = "600";

const INIT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /busybox
export PATH=/bin:/busybox
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup /sys/fs/cgroup
insmod /modules/configfs.ko
insmod /modules/dm-mod.ko
insmod /modules/null_blk.ko nr_devices=2 gb=1 memory_backed=1 irqmode=2 completion_nsec=1000000
/bin/mke2fs -q -t ext4 -b 4096 -E lazy_itable_init=0,nodiscard -N 256 /dev/nullb0 256M &&
    mount /dev/nullb0 /var/tmp && cd /results && sh -e /script
echo $? >/results/status
stty -F /dev/ttyS1 raw
tar -c -C /results . | gzip -1 >/dev/ttyS1
poweroff -f
";

/// Two controllers of one subsystem, which share a namespace that keeps no data.
const NVME: &str = "-blockdev null-co,node-name=disk,size=67108864,read-zeroes=on \
    -device nvme-subsys,id=both -device nvme,serial=1,subsys=both -device nvme,serial=1,subsys=both \
    -device nvme-ns,drive=disk,shared=on";

/// A guest that has not booted yet.
pub struct Guest {
    kernel: PathBuf,
    folder: TempDir,
    devices: &'static str,
}

/// What a guest's script left behind.
pub struct Outcome {
    folder: TempDir,
}

impl Guest {
    /// A guest on one of [`SERIES`]. Its kernel is fetched if need be.
    pub fn new(series: &str) -> Self {
        require(cfg!(target_arch = "x86_64"), "the guests are x86-64");
        let fetched = succeed(Command::new(checkout().join("scripts/guests")).arg(series));
        let kernel = PathBuf::from(String::from_utf8_lossy(&fetched.stdout).trim());
        let guest = Self {
            kernel,
            folder: scratch(),
            devices: "",
        };
        for folder in "bin busybox dev etc proc results sys tmp var/tmp".split(' ') {
            fs::create_dir_all(guest.root().join(folder)).expect("a folder");
        }
        symlink(guest.kernel.join("modules"), guest.root().join("modules")).expect("a link");
        symlink("/etc/mke2fs.conf", guest.root().join("etc/mke2fs.conf")).expect("a link");
        guest.with_command("busybox").with_command("mke2fs")
    }

    /// Adds an NVMe disk with two paths, `/dev/nvme0n1`, which takes commands at `/dev/ng0n1`.
    #[must_use]
    pub fn with_nvme(mut self) -> Self {
        self.devices = NVME;
        self
    }

    /// Copies in an installed program.
    #[must_use]
    pub fn with_command(self, name: &str) -> Self {
        let folders = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];
        let mut paths = folders.iter().map(|folder| Path::new(folder).join(name));
        let path = paths.find(|path| path.exists());
        self.with_program(
            name,
            &path.unwrap_or_else(|| panic!("not run: {name} is not installed")),
        )
    }

    /// Copies in a program, as `name`, with the libraries that it needs.
    #[must_use]
    pub fn with_program(self, name: &str, path: &Path) -> Self {
        symlink(path, self.root().join("bin").join(name)).expect("a link");
        let needs = Command::new("ldd").arg(path).output().expect("ldd").stdout;
        let needs = String::from_utf8_lossy(&needs);
        for library in needs
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
        {
            let link = self.root().join(&library[1..]);
            if !link.exists() {
                fs::create_dir_all(link.parent().expect("a folder")).expect("a folder");
                symlink(library, link).expect("a link");
            }
        }
        self
    }

    /// Runs `script`, whose every command must succeed, in a folder that is brought back. The
    /// console is printed, for the test harness to show.
    pub fn run(self, script: &str) -> Outcome {
        fs::write(self.root().join("script"), script).expect("the script");
        let init = self.root().join("init");
        fs::write(&init, INIT).expect("the init script");
        fs::set_permissions(init, fs::Permissions::from_mode(0o755)).expect("a mode");
        self.shell("cd root && find -L . | cpio --quiet -o -L -H newc >../initramfs");

        let mut qemu = Command::new("timeout");
        qemu.args([
            LIMIT_SECONDS,
            "qemu-system-x86_64",
            "-accel",
            "tcg",
            "-cpu",
            "max",
        ])
        .args([
            "-smp",
            "2",
            "-m",
            "1536",
            "-nic",
            "none",
            "-display",
            "none",
            "-no-reboot",
        ])
        .args(["-serial", "file:console", "-serial", "file:results.tar.gz"])
        .args([
            "-append",
            "console=ttyS0 quiet no_timer_check panic=-1 mitigations=off",
        ])
        .args(self.devices.split_whitespace())
        .args(["-initrd", "initramfs", "-kernel"])
        .arg(self.kernel.join("vmlinuz"));
        let ended = qemu.current_dir(&self.folder).stdin(Stdio::null()).status();
        let console = fs::read(self.folder.path().join("console")).expect("not run: no QEMU");
        println!("{}", String::from_utf8_lossy(&console));
        assert!(
            ended.is_ok_and(|status| status.success()),
            "the guest did not power off"
        );

        self.shell("mkdir results && tar -xmzf results.tar.gz -C results");
        let outcome = Outcome {
            folder: self.folder,
        };
        assert_eq!(
            outcome.file("status"),
            b"0\n",
            "the script failed on {:?}",
            self.kernel
        );
        outcome
    }

    fn root(&self) -> PathBuf {
        self.folder.path().join("root")
    }

    fn shell(&self, line: &str) {
        succeed(
            Command::new("sh")
                .args(["-ec", line])
                .current_dir(&self.folder),
        );
    }
}

impl Outcome {
    /// A file that the script wrote in its folder.
    pub fn file(&self, name: &str) -> Vec<u8> {
        let path = self.folder.path().join("results").join(name);
        fs::read(path).unwrap_or_else(|error| panic!("the guest left no {name}: {error}"))
    }
}
