//! Connects as psql would, and keeps the password out of every message and of `ps`.

use std::cell::OnceCell;
use std::env;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};

use anyhow::{Context, Result};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

use super::command_line;
use super::libpq::{self, Connection, NeedsPassword};
use crate::os::usage;

#[derive(clap::Args)]
#[command(
    next_help_heading = "Connection (as in psql; the PG* variables and ~/.pgpass also apply)"
)]
pub struct Address {
    /// Database name, connection string or URI
    #[arg(short, long, value_name = "DB")]
    dbname: Option<String>,
    /// Host name, or the folder of the server's socket
    #[arg(short, long)]
    host: Option<String>,
    /// Port
    #[arg(short, long)]
    port: Option<String>,
    /// Database role
    #[arg(short = 'U', long, value_name = "ROLE")]
    username: Option<String>,
    /// Never ask for a password
    #[arg(short = 'w', long)]
    no_password: bool,
    /// psql takes a connection string here. It is caught, since the parser would quote it.
    #[arg(hide = true)]
    stray: Vec<String>,
    /// Print help
    // Declared here because -h is the host, as in psql.
    #[arg(long, action = clap::ArgAction::Help, help_heading = "Options")]
    help: Option<bool>,
    /// The password that was typed, for any later connection.
    #[arg(skip)]
    typed: OnceCell<String>,
}

impl Address {
    /// Takes a connection string out of the command line, and refuses one that is given where
    /// libpq would take it for a name, and quote it.
    pub fn protect_password(&self) -> Result<()> {
        if let Some(dbname) = self
            .dbname
            .as_ref()
            .filter(|name| is_connection_string(name))
        {
            command_line::hide(dbname);
        }
        let mut names = [&self.host, &self.port, &self.username]
            .into_iter()
            .flatten();
        if !self.stray.is_empty()
            || names.any(|name| name.contains("://") || name.contains("password="))
        {
            return Err(usage::error(
                "an argument is out of place (not shown, as it may hold a password); give a \
                 database or connection string after -d, and the file of queries after -f",
            ));
        }
        Ok(())
    }

    pub fn connect(&self) -> Result<Connection> {
        let mut options = vec![("fallback_application_name", "ringtune")];
        if env::var_os("PGCONNECT_TIMEOUT").is_none() {
            options.push(("connect_timeout", "10"));
        }
        let given = [
            ("host", &self.host),
            ("port", &self.port),
            ("user", &self.username),
            ("dbname", &self.dbname),
        ];
        options.extend(
            given
                .iter()
                .filter_map(|(key, value)| Some((*key, value.as_deref()?))),
        );
        // Queries are read as UTF-8, whatever the environment says.
        options.push(("client_encoding", "UTF8"));
        if let Some(dbname) = &self.dbname {
            check_connection_string(dbname)?;
        }
        options.extend(self.typed.get().map(|typed| ("password", typed.as_str())));

        let may_ask = !self.no_password && io::stdin().is_terminal() && self.typed.get().is_none();
        match Connection::open(&options) {
            Err(error) if error.is::<NeedsPassword>() && may_ask => {
                let password = ask_for_password().context("cannot ask for the password")?;
                self.typed.get_or_init(|| password);
                self.connect()
            }
            connection => connection.context("cannot connect"),
        }
    }
}

fn is_connection_string(dbname: &str) -> bool {
    dbname.contains("://") || dbname.contains('=')
}

/// libpq quotes what it cannot parse, and takes the rest of a password that holds `@` or `/` for a
/// host or database name, which it then quotes too.
fn check_connection_string(dbname: &str) -> Result<()> {
    let uri = dbname.split_once("://");
    let stray_at = uri.is_some_and(|(_, rest)| {
        rest.rsplit_once('@')
            .is_some_and(|(credentials, _)| credentials.contains(['@', '/']))
    });
    if stray_at || is_connection_string(dbname) && !libpq::parses(dbname)? {
        return Err(usage::error(
            "--dbname is not a valid connection string (not shown, as it may hold a password); \
             write `host=H dbname=D user=U`, or `postgresql://U@H/D` with any other @, / or % \
             percent-encoded",
        ));
    }
    Ok(())
}

fn ask_for_password() -> Result<String> {
    let mut terminal = File::options().read(true).write(true).open("/dev/tty")?;
    let normal = tcgetattr(&terminal)?;
    let mut silent = normal.clone();
    // Ctrl-C would leave the terminal without echo, so it ends the line instead.
    silent
        .local_modes
        .remove(LocalModes::ECHO | LocalModes::ISIG);
    silent.special_codes[rustix::termios::SpecialCodeIndex::VEOL] = 3;
    tcsetattr(&terminal, OptionalActions::Flush, &silent)?;
    let mut password = Vec::new();
    let typed = write!(terminal, "Password: ").and_then(|()| {
        password = BufReader::new(&terminal).fill_buf()?.to_vec();
        writeln!(terminal)
    });
    tcsetattr(&terminal, OptionalActions::Now, &normal)?;
    typed?;
    anyhow::ensure!(password.pop() == Some(b'\n'), "it was cancelled");
    Ok(String::from_utf8(password)?)
}
