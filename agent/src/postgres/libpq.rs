//! PostgreSQL's own client library, loaded at run time. Using it is what makes `advise` honour the
//! same variables, service files, password files and TLS settings as psql.

#![expect(unsafe_code, reason = "libpq is a C library")]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use libloading::Library;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const SONAME: &str = "libpq.so.5";
const CONNECTION_OK: c_int = 0;
const COMMAND_OK: c_int = 1;
const TUPLES_OK: c_int = 2;
const FIELD_SQLSTATE: c_int = b'C' as c_int;
const FIELD_MESSAGE: c_int = b'M' as c_int;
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
    let open = |path: &Path| unsafe { Library::new(path) }.ok();
    let library = open(Path::new(SONAME)).or_else(|| {
        let folder = Command::new("pg_config")
            .arg("--libdir")
            .output()
            .ok()?
            .stdout;
        let path = Path::new(str::from_utf8(&folder).ok()?.trim()).join(SONAME);
        path.is_absolute().then(|| open(&path))?
    });
    let library = library.context(
        "cannot load libpq.so.5, PostgreSQL's client library; install it (libpq5 on Debian), \
         or put the folder of PostgreSQL's pg_config on PATH",
    )?;
    let functions = Functions::find(library).context("this libpq is too old")?;
    Ok(LOADED.get_or_init(|| functions))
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
    let text = CString::new(connection_string)?;
    // SAFETY: the string is terminated, the message pointer may be null, and so may what is freed.
    unsafe {
        let options = (pq.parse_options)(text.as_ptr(), null_mut());
        (pq.free_options)(options);
        Ok(!options.is_null())
    }
}

/// Why a statement gave no rows.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The server refused the statement; the connection is still good.
    #[error("{message}")]
    Refused { sqlstate: String, message: String },
    #[error("lost the connection to the server: {0}")]
    Lost(String),
    /// The caller stopped waiting; the connection is no longer usable.
    #[error("the server did not answer in time")]
    Abandoned,
}

/// Rows of text. NULL reads as the empty string.
pub type Rows = Vec<Vec<String>>;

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
            bail!("{}", connection.last_error())
        }
    }

    /// Runs exactly one statement: the protocol refuses a second. `give_up` is asked ten times a
    /// second, and cancels the statement when it says so.
    pub fn query(&self, statement: &str, give_up: impl Fn() -> bool) -> Result<Rows, Failure> {
        let (pq, handle) = (self.pq, self.handle);
        let statement = CString::new(statement).map_err(|_| Failure::Refused {
            sqlstate: String::new(),
            message: "the statement holds a zero byte".into(),
        })?;
        // SAFETY: the handle is live, and with no parameters their arrays may be null.
        if unsafe {
            (pq.send)(
                handle,
                statement.as_ptr(),
                0,
                null(),
                null(),
                null(),
                null(),
                0,
            )
        } == 0
        {
            return Err(Failure::Lost(self.last_error()));
        }
        let mut outcome = Ok(Rows::new());
        loop {
            self.wait(&give_up)?;
            // SAFETY: the handle is live. A result is read once and then freed.
            unsafe {
                let result = (pq.next_result)(handle);
                if (pq.status)(handle) != CONNECTION_OK {
                    (pq.clear)(result);
                    return Err(Failure::Lost(self.last_error()));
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
                    return Err(Failure::Lost(self.last_error()));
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
                return Err(Failure::Refused {
                    sqlstate: copy((pq.result_field)(result, FIELD_SQLSTATE)),
                    message: copy((pq.result_field)(result, FIELD_MESSAGE)),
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

    fn last_error(&self) -> String {
        // SAFETY: libpq accepts a null handle here, and keeps the message until its next call.
        let message = unsafe { copy((self.pq.error_message)(self.handle)) };
        message.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        unsafe { (self.pq.finish)(self.handle) }
    }
}
