//! Local files as an `object_store::ObjectStore`.

use std::{fmt, ops::Range};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, Result,
    local::LocalFileSystem, path::Path,
};

use super::{Reader, SharedFile};
use crate::{Error, FileOptions};

/// A larger object is streamed in parts of this size.
const PART_BYTES: u64 = 8 << 20;

/// A [`LocalFileSystem`] whose contents are read by a [`Reader`].
///
/// Paths, metadata, conditions, listing and writing are those of the store that it wraps.
///
/// ```
/// use object_store::local::LocalFileSystem;
/// use uring_engine::{LocalStore, Reader};
///
/// let store = LocalStore::new(Reader::new()?, LocalFileSystem::new());
/// let store: std::sync::Arc<dyn object_store::ObjectStore> = std::sync::Arc::new(store);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct LocalStore {
    reader: Reader,
    files: LocalFileSystem,
}

impl LocalStore {
    /// Reads the objects of `files` through `reader`.
    pub fn new(reader: Reader, files: LocalFileSystem) -> Self {
        Self { reader, files }
    }

    /// Opens an object, and gives the wrapped store's answer with no contents.
    async fn open(&self, location: &Path, options: GetOptions) -> Result<(SharedFile, GetResult)> {
        let mut found = self.files.get_opts(location, options).await?;
        let nothing = GetResultPayload::Stream(stream::empty().boxed());
        let file = match std::mem::replace(&mut found.payload, nothing) {
            GetResultPayload::File(file, _) => self.reader.adopt(file, FileOptions::new()),
            GetResultPayload::Stream(_) => {
                self.reader.open(self.files.path_to_filesystem(location)?)
            }
        };
        Ok((file.map_err(failure)?, found))
    }
}

fn failure(error: Error) -> object_store::Error {
    object_store::Error::Generic {
        store: "LocalStore",
        source: error.into(),
    }
}

impl fmt::Display for LocalStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "LocalStore({})", self.files)
    }
}

#[async_trait]
impl ObjectStore for LocalStore {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let (file, mut found) = self.open(location, options).await?;
        let Range { start, end } = found.range;
        let starts = (start..end).step_by(PART_BYTES as usize);
        let parts = starts.map(move |start| start..end.min(start + PART_BYTES));
        // Nothing is read for a caller who wants only the metadata.
        let batch = stream::once(async move { file.read_ranges(parts) }).flatten();
        let contents = batch.map(|(_, part)| part.map_err(failure));
        found.payload = GetResultPayload::Stream(contents.boxed());
        Ok(found)
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let (file, _) = self.open(location, GetOptions::default()).await?;
        let batch = file.read_ranges(ranges.iter().cloned());
        let parts = batch.map(|(_, part)| part.map_err(failure));
        parts.try_collect().await
    }

    async fn put_opts(
        &self,
        at: &Path,
        data: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.files.put_opts(at, data, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.files.put_multipart_opts(location, options).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.files.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.files.copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.files.rename_opts(from, to, options).await
    }
}
