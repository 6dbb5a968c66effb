//! Text that comes from outside: names that must stay text, and files that people edit.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};
use rustix::io::Errno;

use crate::units;

const ACL: &str = "system.posix_acl_access";
const LARGEST_ACL_BYTES: usize = 64 << 10;

/// `name` with every character that could steer a terminal or break a line written as an escape.
pub fn safe(name: &str) -> String {
    let steers = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
            || matches!(c, '\u{2066}'..='\u{2069}' | '\u{feff}')
    };
    let mut text = String::with_capacity(name.len());
    for c in name.chars() {
        if steers(c) {
            text.extend(c.escape_default())
        } else {
            text.push(c)
        }
    }
    text
}

/// [`safe`] for a path.
pub fn path(path: &Path) -> String {
    safe(&path.to_string_lossy())
}

/// The start of `text`, made [`safe`] and short enough to quote in a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((cut, _)) => safe(&text[..cut]) + "…",
        None => safe(text),
    }
}

/// The one of `names` that is spelled most like `word`.
pub fn nearest<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> &'a str {
    let word = excerpt(word).to_lowercase();
    let unlikeness = |name: &&str| ((1.0 - strsim::jaro_winkler(&word, name)) * 1e6) as u32;
    names.into_iter().min_by_key(unlikeness).unwrap_or_default()
}

/// Reads a regular file of at most `limit` bytes as text: UTF-8, or UTF-16 with a byte-order mark.
/// The mark is dropped and every line ends in `\n`. The caller adds the path to an error.
pub fn read(path: &Path, limit: u64) -> io::Result<String> {
    // Opening a FIFO would wait for a writer, so look first.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        let what = if metadata.is_dir() {
            "a folder"
        } else {
            "not a regular file"
        };
        return Err(io::Error::other(format!(
            "it is {what}; name a regular file"
        )));
    }
    let mut bytes = Vec::new();
    if metadata.len() <= limit {
        File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    }
    if metadata.len().max(bytes.len() as u64) > limit {
        let limit = units::size(limit as f64);
        return Err(io::Error::other(format!(
            "it is over the limit of {limit}; name a smaller file"
        )));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed || text.contains('\0') {
        return Err(io::Error::other("it is not text; save it as UTF-8"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Saves `contents` as `path`, whole or not at all. A file that is there keeps its mode, owner and
/// ACL. Anything there but a regular file is refused. The caller adds the path to an error.
pub fn save(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut draft = draft(path)?;
    draft.write_all(contents)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder(path))?.sync_all()
}

/// Tells, before long work starts, whether [`save`] will be allowed.
pub(crate) fn can_save(path: &Path) -> io::Result<()> {
    draft(path).map(drop)
}

pub(crate) fn folder(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| *parent != Path::new(""))
        .unwrap_or(Path::new("."))
}

fn draft(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let exists = match fs::symlink_metadata(path) {
        Ok(old) if old.is_file() => true,
        Ok(_) => {
            return Err(io::Error::other(
                "it is not a regular file; choose another name",
            ));
        }
        Err(error) if error.kind() == ErrorKind::NotFound => false,
        Err(error) => return Err(error),
    };
    let mut builder = tempfile::Builder::new();
    // Whoever opened the draft while it was wider than the old file could read it ever after.
    let mode = if exists { 0o600 } else { 0o666 };
    builder
        .prefix(".ringtune-")
        .permissions(Permissions::from_mode(mode));
    let draft = builder
        .tempfile_in(folder(path))
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => io::Error::other("its folder does not exist; create that first"),
            kind => io::Error::new(kind, format!("its folder cannot be written to ({kind})")),
        })?;
    if exists {
        copy_access(&File::open(path)?, draft.as_file())?;
    }
    Ok(draft)
}

/// Gives `draft` the readers and writers that `old` has, and no others.
pub fn copy_access(old: &File, draft: &File) -> io::Result<()> {
    let wanted = old.metadata()?;
    let mut mode = wanted.mode() & 0o777;
    // Only root may give a file away, and for anyone else their own ownership is right.
    let _ = fchown(draft, Some(wanted.uid()), None);
    if fchown(draft, None, Some(wanted.gid())).is_err() {
        mode &= !0o070;
    }
    let mut acl = vec![0; LARGEST_ACL_BYTES];
    let copied = match fgetxattr(old, ACL, &mut acl) {
        Ok(length) => fsetxattr(draft, ACL, &acl[..length], XattrFlags::empty()),
        // The draft may have inherited one from its folder.
        Err(Errno::NODATA) => fremovexattr(draft, ACL),
        Err(error) => Err(error),
    };
    match copied {
        Ok(()) | Err(Errno::NODATA | Errno::NOTSUP) => {
            draft.set_permissions(Permissions::from_mode(mode))
        }
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_names_stay_text() {
        assert_eq!(safe("a\u{1b}[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let utf16 = |unit: fn(u16) -> [u8; 2]| {
            let units = "\u{feff}a\r\nb\r\n".encode_utf16();
            units.flat_map(unit).collect()
        };
        for bytes in [
            b"\xef\xbb\xbfa\r\nb\r\n".to_vec(),
            b"a\rb\r".to_vec(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ] {
            fs::write(&path, bytes).unwrap();
            assert_eq!(read(&path, 100).unwrap(), "a\nb\n");
        }
        assert!(read(&path, 3).unwrap_err().to_string().contains("limit"));
        assert!(
            read(folder.path(), 100)
                .unwrap_err()
                .to_string()
                .contains("folder")
        );
    }

    #[test]
    fn saving_keeps_the_mode_and_follows_no_link() {
        let folder = tempfile::tempdir().unwrap();
        let (path, link) = (folder.path().join("file"), folder.path().join("link"));
        fs::write(&path, "old").unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::symlink(&path, &link).unwrap();
        save(&path, b"new").unwrap();
        assert!(save(&link, b"other").is_err());
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[test]
    fn bytes_that_are_not_text_are_refused_with_the_remedy() {
        let file = tempfile::NamedTempFile::new().unwrap();
        // Latin-1, UTF-16 without its mark, UTF-16 that is cut off, and UTF-32.
        for bytes in [
            &b"caf\xe9"[..],
            b"a\0b\0",
            b"\xff\xfea\0b",
            b"\xff\xfe\0\0a\0\0\0",
        ] {
            fs::write(&file, bytes).unwrap();
            let error = read(file.path(), 100).unwrap_err();
            assert!(error.to_string().contains("save it as UTF-8"), "{bytes:?}");
        }
    }

    #[test]
    fn saving_keeps_an_acl_and_inherits_none() {
        // The kernel's form: version 2, then the tag, rights and id of each entry.
        let readable_by = |user: u32| {
            let entries = [
                (1, 6, !0),
                (2, 4, user),
                (4, 0, !0),
                (16, 4, !0),
                (32, 0, !0),
            ];
            let words = entries.map(|(tag, rights, id): (u32, u32, u32)| [tag | rights << 16, id]);
            let words = [2].into_iter().chain(words.concat());
            words.flat_map(u32::to_le_bytes).collect::<Vec<_>>()
        };
        let set = |path: &Path, name, user| {
            rustix::fs::setxattr(path, name, &readable_by(user), XattrFlags::empty()).unwrap();
        };
        let folder = tempfile::tempdir().unwrap();
        let (with, without) = (folder.path().join("with"), folder.path().join("without"));
        fs::write(&with, "old").unwrap();
        fs::write(&without, "old").unwrap();
        set(&with, ACL, 1);
        set(folder.path(), "system.posix_acl_default", 2);
        let acl_once_saved = |path: &Path| {
            save(path, b"new").unwrap();
            let mut acl = [0; 100];
            rustix::fs::getxattr(path, ACL, &mut acl).map(|length| acl[..length].to_vec())
        };
        assert_eq!(acl_once_saved(&with), Ok(readable_by(1)));
        assert_eq!(acl_once_saved(&without), Err(Errno::NODATA));
    }
}
