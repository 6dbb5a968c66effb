//! An engine's table of open files.

use std::{
    num::NonZeroU64,
    os::fd::AsFd,
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering},
};

use crate::{FileId, file::Descriptor, method::Method};

/// The low bits of a [`FileId`] are its index in the table; the rest are a serial number.
const INDEX_BITS: u32 = 20;
/// The most files that one engine has open.
pub(super) const MOST_FILES: usize = 1 << INDEX_BITS;

pub(crate) struct OpenFile {
    /// `None` once the file is closed and only lingers for its reads.
    id: Option<FileId>,
    pub(crate) descriptor: Rc<Descriptor>,
    pub(crate) size: u64,
    /// The index under which the method knows it.
    pub(super) registered: Option<u32>,
    /// Its reads in flight, and one for being open.
    users: usize,
}

#[derive(Default)]
pub(crate) struct Files {
    table: Vec<Option<OpenFile>>,
    vacant: Vec<usize>,
}

#[inline]
fn index(id: FileId) -> usize {
    id.key() as usize % MOST_FILES
}

impl Files {
    /// Returns `None` if the table is full.
    pub(super) fn insert(
        &mut self,
        descriptor: Rc<Descriptor>,
        size: u64,
        method: &mut dyn Method,
    ) -> Option<FileId> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        if self.vacant.is_empty() && self.table.len() < MOST_FILES {
            self.vacant.push(self.table.len());
            self.table.push(None);
        }
        let index = self.vacant.pop()?;
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let id = NonZeroU64::new(serial << INDEX_BITS | index as u64).map(FileId);
        let registered = method.register_file(index as u32, descriptor.file.as_fd());
        self.table[index] = Some(OpenFile {
            id,
            descriptor,
            size,
            registered: registered.then_some(index as u32),
            users: 1,
        });
        id
    }

    #[inline]
    pub(crate) fn get(&self, id: FileId) -> Option<&OpenFile> {
        let file = self.table.get(index(id))?.as_ref()?;
        (file.id == Some(id)).then_some(file)
    }

    /// A file that is open or lingering, which the caller knows it to be.
    pub(super) fn in_use(&mut self, id: FileId) -> &mut OpenFile {
        let file = self.table[index(id)].as_mut();
        file.expect("a file stays in the table while it has users")
    }

    /// Keeps the descriptor open until `release`.
    pub(super) fn retain(&mut self, id: FileId) -> &OpenFile {
        let file = self.in_use(id);
        file.users += 1;
        file
    }

    pub(super) fn release(&mut self, id: FileId, method: &mut dyn Method) {
        let file = self.in_use(id);
        file.users -= 1;
        if file.users == 0 {
            if let Some(index) = file.registered {
                method.unregister_file(index);
            }
            self.table[index(id)] = None;
            self.vacant.push(index(id));
        }
    }

    pub(super) fn close(&mut self, id: FileId, method: &mut dyn Method) {
        self.in_use(id).id = None;
        self.release(id, method);
    }
}
