//! An engine's table of open files, of which only some have a descriptor at any time.

use std::{
    collections::BTreeMap,
    fs, io,
    num::NonZeroU64,
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering},
};

use crate::{
    FileId,
    io::{
        descriptors::{self, Allowance, Identity},
        file::{FileInfo, measure},
        method::Method,
    },
};

/// The low bits of a [`FileId`] are its index in the table; the rest are a serial number.
const INDEX_BITS: u32 = 20;
/// The most files that one engine has open.
const MOST_FILES: usize = 1 << INDEX_BITS;

pub(crate) struct OpenFile {
    /// `None` once the file is closed and only lingers for its reads.
    id: Option<FileId>,
    pub(crate) info: Rc<FileInfo>,
    pub(crate) size: u64,
    link: Link,
    /// Its `File`, and the streams that have been given blocks of it.
    holders: usize,
    /// Its reads in flight.
    reads: usize,
}

enum Link {
    Open(Descriptor),
    /// Its descriptor was closed to make room.
    Closed(Identity),
}

pub(super) struct Descriptor {
    file: Rc<fs::File>,
    /// The index under which the method knows it.
    pub(super) registered: Option<u32>,
    /// Its key in `closable`.
    turn: u64,
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

impl OpenFile {
    /// The descriptor of a file that has a read in flight, or has just been given one by `reopen`.
    #[inline]
    pub(super) fn descriptor(&self) -> &Descriptor {
        match &self.link {
            Link::Open(descriptor) => descriptor,
            Link::Closed(_) => unreachable!("a file keeps its descriptor while it is read"),
        }
    }

    #[inline]
    pub(crate) fn has_descriptor(&self) -> bool {
        matches!(self.link, Link::Open(_))
    }

    pub(super) fn measure(&self) -> io::Result<u64> {
        measure(&self.descriptor().file)
    }
}

#[derive(Default)]
pub(crate) struct Files {
    table: Vec<Option<OpenFile>>,
    vacant: Vec<usize>,
    allowance: Allowance,
    /// The indexes of the files whose descriptors may be closed, the oldest first.
    closable: BTreeMap<u64, usize>,
    turn: u64,
}

#[inline]
fn index(id: FileId) -> usize {
    id.key() as usize % MOST_FILES
}

impl Files {
    /// Enters a file that has just been opened, with one holder.
    pub(super) fn insert(
        &mut self,
        file: fs::File,
        info: Rc<FileInfo>,
        method: &mut dyn Method,
    ) -> io::Result<FileId> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let size = measure(&file)?;
        if self.vacant.is_empty() && self.table.len() < MOST_FILES {
            self.table.try_reserve(1)?;
            self.vacant.push(self.table.len());
            self.table.push(None);
        }
        let full = || io::Error::other(format!("an engine has at most {MOST_FILES} files open"));
        let index = self.vacant.pop().ok_or_else(full)?;
        let key = SERIAL.fetch_add(1, Ordering::Relaxed) << INDEX_BITS | index as u64;
        let id = FileId(NonZeroU64::new(key).expect("serial numbers start at 1"));
        self.table[index] = Some(OpenFile {
            id: Some(id),
            info,
            size,
            link: self.link(index, file, method),
            holders: 1,
            reads: 0,
        });
        Ok(id)
    }

    fn link(&mut self, index: usize, file: fs::File, method: &mut dyn Method) -> Link {
        self.allowance.opened();
        self.turn += 1;
        self.closable.insert(self.turn, index);
        let registered = method.register_file(index as u32, file.as_fd());
        Link::Open(Descriptor {
            file: Rc::new(file),
            registered: registered.then_some(index as u32),
            turn: self.turn,
        })
    }

    fn unlink(&mut self, link: Link, method: &mut dyn Method) {
        if let Link::Open(descriptor) = link {
            self.allowance.closed();
            self.closable.remove(&descriptor.turn);
            if let Some(index) = descriptor.registered {
                method.unregister_file(index);
            }
        }
    }

    /// Closes idle descriptors until another may be opened. Returns false if too few are idle.
    pub(super) fn make_room(&mut self, method: &mut dyn Method) -> bool {
        let mut from = 0;
        while !self.allowance.has_room() {
            let Some((&turn, &index)) = self.closable.range(from..).find(|&(_, &index)| {
                let file = self.table[index].as_ref();
                file.is_some_and(|file| file.reads == 0)
            }) else {
                return false;
            };
            from = turn;
            self.closable.remove(&turn);
            let file = self.at(index);
            // A file that has been renamed or removed could not be found again, so it stays open.
            if let Ok(identity) = Identity::of(&file.descriptor().file)
                && fs::metadata(&file.info.absolute).is_ok_and(|now| identity.matches(&now))
            {
                let link = std::mem::replace(&mut file.link, Link::Closed(identity));
                self.unlink(link, method);
            }
        }
        true
    }

    /// Calls `open`, and again with fewer descriptors of our own if the kernel has none left.
    pub(super) fn open<T>(
        &mut self,
        method: &mut dyn Method,
        open: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        self.make_room(method);
        match open() {
            Err(error) if descriptors::is_shortage(&error) => {
                self.allowance.lower();
                self.make_room(method);
                open()
            }
            opened => opened,
        }
    }

    /// Gives a file a descriptor, unless it has one.
    pub(super) fn reopen(&mut self, id: FileId, method: &mut dyn Method) -> io::Result<()> {
        let file = self.in_use(id);
        let Link::Closed(identity) = file.link else {
            return Ok(());
        };
        let info = Rc::clone(&file.info);
        let opened = self.open(method, || info.open_again())?;
        if Identity::of(&opened)? != identity {
            return Err(io::Error::other(
                "another file has taken its place since it was opened; open that one anew",
            ));
        }
        self.in_use(id).link = self.link(index(id), opened, method);
        Ok(())
    }

    /// The descriptor of a file that has one, which is no longer closed to make room.
    pub(super) fn lend(&mut self, id: FileId) -> Rc<fs::File> {
        let descriptor = self.in_use(id).descriptor();
        let (file, turn) = (Rc::clone(&descriptor.file), descriptor.turn);
        self.closable.remove(&turn);
        file
    }

    #[inline]
    pub(crate) fn get(&self, id: FileId) -> Option<&OpenFile> {
        let file = self.table.get(index(id))?.as_ref()?;
        (file.id == Some(id)).then_some(file)
    }

    fn at(&mut self, index: usize) -> &mut OpenFile {
        let file = self.table[index].as_mut();
        file.expect("a file stays in the table while it is held or read")
    }

    /// A file that is open or lingering, which the caller knows it to be.
    pub(super) fn in_use(&mut self, id: FileId) -> &mut OpenFile {
        self.at(index(id))
    }

    /// Keeps the descriptor open until `end_read`.
    pub(super) fn begin_read(&mut self, id: FileId) -> &OpenFile {
        let file = self.in_use(id);
        file.reads += 1;
        file
    }

    pub(super) fn end_read(&mut self, id: FileId, method: &mut dyn Method) {
        self.in_use(id).reads -= 1;
        self.remove_if_unused(id, method);
    }

    /// Adds a holder. Returns false if the file is not open.
    pub(super) fn hold(&mut self, id: FileId) -> bool {
        let open = self.get(id).is_some();
        if open {
            self.in_use(id).holders += 1;
        }
        open
    }

    /// Takes a holder away. If that closes the file, it returns the file's size.
    pub(super) fn release(&mut self, id: FileId, method: &mut dyn Method) -> Option<u64> {
        let file = self.in_use(id);
        file.holders -= 1;
        let size = (file.holders == 0).then_some(file.size)?;
        file.id = None;
        self.remove_if_unused(id, method);
        Some(size)
    }

    fn remove_if_unused(&mut self, id: FileId, method: &mut dyn Method) {
        let unused = |file: &mut OpenFile| file.holders == 0 && file.reads == 0;
        if let Some(file) = self.table[index(id)].take_if(unused) {
            self.unlink(file.link, method);
            self.vacant.push(index(id));
            if self.vacant.len() == self.table.len() {
                self.allowance = Allowance::default();
            }
        }
    }
}
