//! The Debian package, installed by dpkg on a throw-away overlay of this host.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use ringtune_tests::product::{checkout, program, require, require_root, scratch, succeed};

/// Mounts the overlay in a mount namespace of its own, which lasts until standard input closes.
/// What is written there goes to memory, except in the shared folder.
const MOUNT: &str = r#"shared=$1 layers=$1/layers root=$1/layers/root
mkdir "$layers"
mount -t tmpfs layers "$layers"
mkdir "$layers/upper" "$layers/work" "$root"
mount -t overlay host -o "lowerdir=/,upperdir=$layers/upper,workdir=$layers/work" "$root"
for folder in /dev /proc /sys; do mount --rbind $folder "$root$folder"; done
mount -t tmpfs run "$root/run"
mkdir -p "$root$shared"
mount --bind "$shared" "$root$shared"
echo mounted
read -r _"#;

/// A copy of this host that a test may change.
struct Host<'a> {
    shared: &'a Path,
    keeper: Child,
}

impl<'a> Host<'a> {
    fn new(shared: &'a Path) -> Self {
        let mut keeper = Command::new("unshare")
            .args(["--mount", "--propagation=private", "sh", "-ec", MOUNT, "sh"])
            .arg(shared)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("not run: unshare is missing");
        let said = BufReader::new(keeper.stdout.take().unwrap()).lines().next();
        let host = Self { shared, keeper };
        require(said.is_some(), "this host cannot mount an overlay");
        host
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &self.keeper.id().to_string()]);
        command.arg("chroot").arg(self.shared.join("layers/root"));
        command.arg(program).env_clear();
        command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command
    }

    /// Runs a shell script there, which must succeed, and returns what it printed.
    fn shell(&self, script: &str) -> String {
        let mut shell = self.command("bash");
        shell.args(["-ec", script]).env("checkout", checkout());
        let output = succeed(shell.env("shared", self.shared));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        // Waiting closes its standard input.
        let _ = self.keeper.wait();
    }
}

#[test]
fn the_extensions_package_loads_in_debians_server_and_goes_cleanly() {
    require_root();
    let shared = scratch();
    let mut package = Command::new(checkout().join("scripts/package-extension"));
    succeed(package.args([Path::new("/usr/lib/postgresql/15/bin"), shared.path()]));

    let host = Host::new(shared.path());
    host.shell(r#"dpkg --install "$shared"/postgresql-15-ringtune_*.deb"#);
    let said = host.shell(
        r#"cd /tmp && PATH=/usr/lib/postgresql/15/bin:$PATH
           as_nobody() { setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"; }
           data=$(as_nobody mktemp -d)
           as_nobody initdb --no-sync "$data" >/dev/null
           printf '%s\n' "LOAD 'ringtune'" 'SHOW ringtune.enabled' 'CREATE EXTENSION ringtune' \
               'SELECT hinted FROM ringtune_counts()' | as_nobody postgres --single -D "$data" postgres"#,
    );
    assert!(
        said.contains(r#"ringtune.enabled = "on""#) && said.contains(r#"hinted = "0""#),
        "{said}"
    );

    host.shell("dpkg --purge postgresql-15-ringtune");
    let left = host.shell("find /usr/lib/postgresql /usr/share/postgresql -name 'ringtune*'");
    assert_eq!(left, "");
}

#[test]
fn the_package_installs_works_without_a_toolchain_and_goes_cleanly() {
    require_root();
    let shared = scratch();
    let mut package = Command::new(checkout().join("scripts/package"));
    package.env("RINGTUNE_BINARY", program("ringtune"));
    succeed(package.arg(shared.path()));

    let host = Host::new(shared.path());
    // Images for containers tell dpkg to leave manuals out.
    host.shell(r#"dpkg --path-include='*' --install "$shared"/ringtune_*.deb"#);
    assert_eq!(host.shell("dpkg --verify ringtune"), "");
    host.shell(
        r#"for folder in "$checkout" /usr/include /usr/src /usr/lib/llvm-*; do
               [ ! -d "$folder" ] || mount -t tmpfs hidden "$folder"
           done
           rm -f /usr/bin/clang* /usr/sbin/bpftool /usr/bin/cc /usr/bin/gcc*"#,
    );
    super::assert_does_the_main_job(host.command("ringtune"), shared.path());

    assert!(host.shell("man ringtune").contains("ringtune-replay(1)"));
    assert!(host.shell("man ringtune-run").contains("--verify"));
    let offered = host.shell(
        r#". /usr/share/bash-completion/completions/ringtune
           COMP_WORDS=(ringtune run --rec) COMP_CWORD=2
           _ringtune ringtune --rec run
           echo "${COMPREPLY[@]}""#,
    );
    assert_eq!(offered, "--record --record-limit\n");
    host.shell("grep -q record-limit /usr/share/zsh/vendor-completions/_ringtune");
    host.shell("grep -q record-limit /usr/share/fish/vendor_completions.d/ringtune.fish");
    host.shell("grep -q RingtuneSteeringGone /usr/share/ringtune/alerts.yml");
    host.shell("grep -q ringtune_gain_ratio /usr/share/ringtune/grafana.json");

    // This checks the unit's settings, and that its program and manual are installed.
    let complaints = host.shell("systemd-analyze verify ringtune.service 2>&1");
    assert!(!complaints.contains("ringtune"), "{complaints}");

    host.shell("echo '# mine' >> /etc/ringtune/agent.toml");
    host.shell(r#"dpkg --install "$shared"/ringtune_*.deb"#);
    assert_eq!(host.shell("tail -1 /etc/ringtune/agent.toml"), "# mine\n");

    let files = host.shell("dpkg --listfiles ringtune | grep ringtune");
    assert!(files.contains("/systemd/system/ringtune.service"));
    host.shell("dpkg --purge ringtune");
    let mut left = host.command("ls");
    let left = left.arg("-d").args(files.lines()).output().unwrap().stdout;
    assert_eq!(String::from_utf8_lossy(&left), "");
}
