//! The user that a launched command runs as.
#![expect(
    unsafe_code,
    reason = "the C library's user database has no safe wrapper here"
)]

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::{env, io, ptr};

use anyhow::{Context, Result};
use ringtune_model::text;
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::os::usage;

const MAX_GROUPS: usize = 65_536;
const ENTRY_BYTES: usize = 65_536;

pub struct Account {
    uid: u32,
    gid: u32,
    groups: Vec<Gid>,
    /// The name and home folder, if the user database has an entry.
    entry: Option<(OsString, OsString)>,
}

impl Account {
    /// The user with this name, or failing that with this number.
    pub fn named(name: &str) -> Result<Self> {
        let by_name = CString::new(name).ok().and_then(|name| {
            // SAFETY: `name` is a C string, and `look_up` supplies the rest.
            look_up(|entry, buffer, size, found| unsafe {
                libc::getpwnam_r(name.as_ptr(), entry, buffer, size, found)
            })
        });
        let name_shown = text::excerpt(name);
        let account = by_name
            .or_else(|| Self::numbered(name.parse().ok()?))
            .ok_or_else(|| {
                usage::error(format!(
                    "there is no user {name_shown}; check the name with `id`"
                ))
            })?;
        let allowed = geteuid().is_root() || geteuid().as_raw() == account.uid;
        anyhow::ensure!(
            allowed,
            "only root can run a command as {name_shown}; use sudo"
        );
        Ok(account)
    }

    /// The user who ran sudo, if that is how we became root.
    pub fn behind_sudo() -> Result<Option<Self>> {
        if !geteuid().is_root() || env::var_os("SUDO_UID").is_none() {
            return Ok(None);
        }
        let number = |variable| {
            let id = env::var(variable)
                .ok()
                .and_then(|text| text.parse::<u32>().ok());
            // To the kernel, -1 means "stay as you are".
            id.filter(|id| *id != u32::MAX).with_context(|| {
                format!("{variable} is not a user or group id; unset SUDO_UID to run as root")
            })
        };
        let uid = number("SUDO_UID")?;
        Ok(Some(match Self::numbered(uid) {
            Some(account) => account,
            None => Self {
                uid,
                gid: number("SUDO_GID")?,
                groups: Vec::new(),
                entry: None,
            },
        }))
    }

    fn numbered(uid: u32) -> Option<Self> {
        // SAFETY: `look_up` supplies every pointer.
        look_up(|entry, buffer, size, found| unsafe {
            libc::getpwuid_r(uid, entry, buffer, size, found)
        })
    }

    /// The variables that sudo changed, as this user would have them.
    pub fn environment(&self) -> impl Iterator<Item = (&str, &OsString)> {
        self.entry
            .iter()
            .flat_map(|(name, home)| [("USER", name), ("LOGNAME", name), ("HOME", home)])
    }

    /// Becomes this user for good. It is meant for a forked child: it changes only the calling
    /// thread, and does not allocate.
    pub fn assume(&self) -> io::Result<()> {
        if geteuid().is_root() {
            let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
            set_thread_groups(&self.groups)?;
            set_thread_res_gid(gid, gid, gid)?;
            set_thread_res_uid(uid, uid, uid)?;
        }
        Ok(())
    }
}

/// The name of a user, or else the number.
pub fn user_name(uid: u32) -> String {
    let name = with_entry(
        // SAFETY: `with_entry` supplies every pointer.
        |entry, buffer, size, found| unsafe { libc::getpwuid_r(uid, entry, buffer, size, found) },
        |_, name, _| name.to_string_lossy().into_owned(),
    );
    name.unwrap_or_else(|| uid.to_string())
}

/// Calls `getpwnam_r` or `getpwuid_r` with room for its answer, and gives `take` the entry, its
/// name and its home folder.
fn with_entry<T>(
    call: impl FnOnce(*mut libc::passwd, *mut c_char, usize, *mut *mut libc::passwd) -> c_int,
    take: impl FnOnce(&libc::passwd, &CStr, &CStr) -> T,
) -> Option<T> {
    let (mut entry, mut found) = (MaybeUninit::uninit(), ptr::null_mut());
    let mut buffer = vec![0; ENTRY_BYTES];
    call(
        entry.as_mut_ptr(),
        buffer.as_mut_ptr(),
        buffer.len(),
        &raw mut found,
    );
    // SAFETY: `found` is null, or points to `entry`, now filled in.
    let entry = unsafe { found.as_ref() }?;
    // SAFETY: the strings of an entry lie in `buffer`, which outlives these borrows.
    let [name, home] = [entry.pw_name, entry.pw_dir].map(|text| unsafe { CStr::from_ptr(text) });
    Some(take(entry, name, home))
}

fn look_up(
    call: impl FnOnce(*mut libc::passwd, *mut c_char, usize, *mut *mut libc::passwd) -> c_int,
) -> Option<Account> {
    with_entry(call, account_of)
}

fn account_of(entry: &libc::passwd, name: &CStr, home: &CStr) -> Account {
    let (mut groups, mut count) = (vec![0; MAX_GROUPS], MAX_GROUPS as c_int);
    // SAFETY: `name` is a C string, and `groups` has room for `count` ids.
    unsafe {
        libc::getgrouplist(
            name.as_ptr(),
            entry.pw_gid,
            groups.as_mut_ptr(),
            &raw mut count,
        )
    };
    let owned = |text: &CStr| OsStr::from_bytes(text.to_bytes()).to_owned();
    Account {
        uid: entry.pw_uid,
        gid: entry.pw_gid,
        groups: groups
            .into_iter()
            .take(count as usize)
            .map(Gid::from_raw)
            .collect(),
        entry: Some((owned(name), owned(home))),
    }
}
