//! PostgreSQL's own client library, loaded at run time. Using it is what makes `advise` honour the
//! same variables, service files, password files and TLS settings as psql.

#![expect(unsafe_code, reason = "libpq is a C library")]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use libloading::Library;
use ringtune_model::text;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::sqlstate;

const SONAME: &str = "libpq.so.5";
const CONNECTION_OK: c_int = 0;
const COMMAND_OK: c_int = 1;
const TUPLES_OK: c_int = 2;
const FIELD_SQLSTATE: c_int = b'C' as c_int;
/// How long the server may take over a statement of ringtune's own.
pub const PATIENCE: Duration = Duration::from_secs(10);
const POLL_PERIOD: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

type Handle = *mut c_void;
type Text = *const c_char;

macro_rules! functions {
    ($($field:ident = $symbol:literal fn($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        struct Functions {
            $($field: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
            _library: Library,
        }

        impl Functions {
            fn find(library: Library) -> Result<Self, libloading::Error> {
                Ok(Self {
                    // SAFETY: each signature is the one in libpq-fe.h, and the library stays
                    // loaded for as long as the pointers exist.
                    $($field: *unsafe { library.get($symbol) }?,)*
                    _library: library,
                })
            }
        }
    };
}

functions! {
    parse_options = b"PQconninfoParse" fn(Text, *mut Text) -> Handle;
    free_options = b"PQconninfoFree" fn(Handle);
    connect = b"PQconnectdbParams" fn(*const Text, *const Text, c_int) -> Handle;
    finish = b"PQfinish" fn(Handle);
    status = b"PQstatus" fn(Handle) -> c_int;
    needs_password = b"PQconnectionNeedsPassword" fn(Handle) -> c_int;
    error_message = b"PQerrorMessage" fn(Handle) -> Text;
    on_notice = b"PQsetNoticeProcessor" fn(Handle, extern "C" fn(Handle, Text), Handle) -> Handle;
    socket = b"PQsocket" fn(Handle) -> c_int;
    send = b"PQsendQueryParams"
        fn(Handle, Text, c_int, *const u32, *const Text, *const c_int, *const c_int, c_int) -> c_int;
    consume_input = b"PQconsumeInput" fn(Handle) -> c_int;
    is_busy = b"PQisBusy" fn(Handle) -> c_int;
    next_result = b"PQgetResult" fn(Handle) -> Handle;
    cancel = b"PQrequestCancel" fn(Handle) -> c_int;
    result_status = b"PQresultStatus" fn(Handle) -> c_int;
    result_field = b"PQresultErrorField" fn(Handle, c_int) -> Text;
    rows = b"PQntuples" fn(Handle) -> c_int;
    columns = b"PQnfields" fn(Handle) -> c_int;
    value = b"PQgetvalue" fn(Handle, c_int, c_int) -> Text;
    clear = b"PQclear" fn(Handle);
}

fn functions() -> Result<&'static Functions> {
    static LOADED: OnceLock<Functions> = OnceLock::new();
    if let Some(functions) = LOADED.get() {
        return Ok(functions);
    }
    // SAFETY: libpq's initialisers have no preconditions.
    let open =
        |path: &Path| unsafe { Library::new(path) }.map_err(|error| with_errno(&error.to_string()));
    let library = open(Path::new(SONAME)).or_else(|unloaded| match library_folder()? {
        Some(folder) => open(&folder.join(SONAME)),
        None => Err(unloaded),
    });
    let library = library.context(
        "cannot load libpq.so.5, PostgreSQL's client library; if it is missing, install it (libpq5 \
         on Debian), or put the folder of PostgreSQL's pg_config on PATH",
    )?;
    let functions = Functions::find(library).context("this libpq is too old")?;
    Ok(LOADED.get_or_init(|| functions))
}

/// The loader and libpq tell of a limit only in words. This gives such a message its error number.
fn with_errno(message: &str) -> anyhow::Error {
    let message = text::safe(&message.split_whitespace().collect::<Vec<_>>().join(" "));
    let limits = [
        ("Too many open files", Errno::MFILE),
        ("failed to map", Errno::NOMEM),
        ("cannot map", Errno::NOMEM),
        ("Cannot allocate memory", Errno::NOMEM),
        ("out of memory", Errno::NOMEM),
    ];
    match limits.iter().find(|(words, _)| message.contains(words)) {
        Some((_, errno)) => anyhow::Error::new(*errno).context(message),
        None => anyhow::Error::msg(message),
    }
}

/// Where `pg_config` says that the libraries are, if there is one.
fn library_folder() -> Result<Option<PathBuf>> {
    let output = match Command::new("pg_config").arg("--libdir").output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        output => output.context("cannot start pg_config")?,
    };
    let folder = PathBuf::from(String::from_utf8_lossy(&output.stdout).trim());
    Ok(folder.is_absolute().then_some(folder))
}

/// Copies a string that libpq owns.
///
/// # Safety
/// `text` is null, or is terminated and stays valid during the call.
unsafe fn copy(text: Text) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }
        .to_string_lossy()
        .into_owned()
}

/// Whether libpq can parse a connection string. Its own message is not fetched, since it quotes the
/// string, password and all.
pub fn parses(connection_string: &str) -> Result<bool> {
    let pq = functions()?;
    let string = CString::new(connection_string)?;
    // SAFETY: the string is terminated, the message pointer may be null, and so may what is freed.
    unsafe {
        let options = (pq.parse_options)(string.as_ptr(), null_mut());
        (pq.free_options)(options);
        Ok(!options.is_null())
    }
}

/// Why a statement gave no rows. It holds no message of the server's or of libpq's, since either
/// may quote a literal or a row.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The server refused the statement with this SQLSTATE; the connection is still good.
    #[error("{}", sqlstate::describe(.0))]
    Refused(String),
    #[error("lost the connection to the server, whose log may say why")]
    Lost,
    /// An error of libpq's own, on a connection that is still open.
    #[error("no memory for the server's answer; raise `ulimit -v`")]
    OutOfMemory,
    /// The caller stopped waiting; the connection is no longer usable.
    #[error("the server did not answer in time")]
    Abandoned,
}

/// Rows of text. NULL reads as the empty string.
pub type Rows = Vec<Vec<String>>;

/// The rows, each as an array of its `N` columns.
pub fn records<const N: usize>(rows: Rows) -> impl Iterator<Item = [String; N]> {
    rows.into_iter().flat_map(<[String; N]>::try_from)
}

/// The server wants a password, and libpq found none.
#[derive(Debug, thiserror::Error)]
#[error("the server wants a password; set PGPASSWORD or put it in ~/.pgpass")]
pub struct NeedsPassword;

pub struct Connection {
    pq: &'static Functions,
    /// Live until drop. Being a raw pointer, it also keeps the connection on one thread.
    handle: Handle,
}

impl Connection {
    /// Later options override earlier ones, and `dbname` may be a whole connection string.
    pub fn open(options: &[(&str, &str)]) -> Result<Self> {
        extern "C" fn ignore(_: Handle, _: Text) {}

        let pq = functions()?;
        let mut owned = Vec::new();
        for (key, value) in options {
            owned.push((CString::new(*key)?, CString::new(*value)?));
        }
        let (mut keys, mut values): (Vec<_>, Vec<_>) = owned
            .iter()
            .map(|(key, value)| (key.as_ptr(), value.as_ptr()))
            .unzip();
        keys.push(null());
        values.push(null());
        // SAFETY: both arrays end in null, and their strings outlive the call. The calls after it
        // accept any handle that it returns, null included.
        unsafe {
            let handle = (pq.connect)(keys.as_ptr(), values.as_ptr(), 1);
            let connection = Self { pq, handle };
            if (pq.status)(handle) == CONNECTION_OK {
                (pq.on_notice)(handle, ignore, null_mut());
                return Ok(connection);
            }
            if (pq.needs_password)(handle) != 0 {
                bail!(NeedsPassword);
            }
            // No statement has run, so this message can quote none.
            Err(with_errno(&copy((pq.error_message)(handle))))
        }
    }

    /// Runs a short statement of ringtune's own.
    pub fn ask(&self, statement: &str) -> Result<Rows, Failure> {
        let deadline = Instant::now() + PATIENCE;
        self.query(statement, None, || Instant::now() > deadline)
    }

    /// The same, for one that gives at most one value.
    pub fn value(&self, statement: &str) -> Result<Option<String>, Failure> {
        Ok(self.ask(statement)?.concat().pop())
    }

    /// Runs exactly one statement: the protocol refuses a second. `give_up` is asked ten times a
    /// second, and cancels the statement when it says so.
    pub fn query(
        &self,
        statement: &str,
        parameter: Option<&str>,
        give_up: impl Fn() -> bool,
    ) -> Result<Rows, Failure> {
        let (pq, handle) = (self.pq, self.handle);
        let terminated =
            |text| CString::new(text).map_err(|_| Failure::Refused(sqlstate::SYNTAX_ERROR.into()));
        let (statement, parameter) = (
            terminated(statement)?,
            parameter.map(terminated).transpose()?,
        );
        let values = Vec::from_iter(parameter.iter().map(|value| value.as_ptr()));
        let (text, count) = (statement.as_ptr(), values.len() as c_int);
        // SAFETY: the handle is live, there are `count` values, and for text the other arrays may
        // be null.
        if unsafe {
            (pq.send)(
                handle,
                text,
                count,
                null(),
                values.as_ptr(),
                null(),
                null(),
                0,
            )
        } == 0
        {
            return Err(self.broken());
        }
        let mut outcome = Ok(Rows::new());
        loop {
            self.wait(&give_up)?;
            // SAFETY: the handle is live. A result is read once and then freed.
            unsafe {
                let result = (pq.next_result)(handle);
                if (pq.status)(handle) != CONNECTION_OK {
                    (pq.clear)(result);
                    return Err(Failure::Lost);
                }
                if result.is_null() {
                    return outcome;
                }
                outcome = outcome.and(self.read(result));
                (pq.clear)(result);
            }
        }
    }

    fn wait(&self, give_up: &impl Fn() -> bool) -> Result<(), Failure> {
        let (pq, handle) = (self.pq, self.handle);
        // SAFETY: the handle is live. A connection that has not failed has an open socket, which
        // libpq closes only inside a later call.
        unsafe {
            while (pq.is_busy)(handle) != 0 && (pq.socket)(handle) >= 0 {
                if give_up() {
                    (pq.cancel)(handle);
                    return Err(Failure::Abandoned);
                }
                let socket = BorrowedFd::borrow_raw((pq.socket)(handle));
                // A signal or a timeout only means looking again.
                let _ = poll(
                    &mut [PollFd::new(&socket, PollFlags::IN)],
                    Some(&POLL_PERIOD),
                );
                if (pq.consume_input)(handle) == 0 {
                    return Err(self.broken());
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// `result` is a live result.
    unsafe fn read(&self, result: Handle) -> Result<Rows, Failure> {
        let pq = self.pq;
        // SAFETY: the caller's promise; rows and columns are within the counts that libpq gave.
        unsafe {
            if ![COMMAND_OK, TUPLES_OK].contains(&(pq.result_status)(result)) {
                let code = copy((pq.result_field)(result, FIELD_SQLSTATE));
                return Err(if code.is_empty() {
                    self.broken()
                } else {
                    Failure::Refused(code)
                });
            }
            let row = |row| {
                let columns = 0..(pq.columns)(result);
                columns
                    .map(|column| copy((pq.value)(result, row, column)))
                    .collect()
            };
            Ok((0..(pq.rows)(result)).map(row).collect())
        }
    }

    /// Why a call failed without a word from the server.
    fn broken(&self) -> Failure {
        // SAFETY: the handle is live.
        match unsafe { (self.pq.status)(self.handle) } {
            CONNECTION_OK => Failure::OutOfMemory,
            _ => Failure::Lost,
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        unsafe { (self.pq.finish)(self.handle) }
    }
}
