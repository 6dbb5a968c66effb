//! What the features `tokio` and `object_store` add.

use std::{fs, io::SeekFrom, ops::Range};

use object_store::{
    GetOptions, GetRange, ObjectStore, ObjectStoreExt, local::LocalFileSystem, path::Path,
};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncSeekExt};
use uring_engine::{FileOptions, LocalStore, Reader};

/// A folder with a file `data` of this many bytes of noise.
fn data(length: usize) -> (TempDir, Vec<u8>) {
    let (folder, mut bytes) = (tempfile::tempdir_in("/var/tmp").unwrap(), vec![0; length]);
    fastrand::Rng::with_seed(0).fill(&mut bytes);
    fs::write(folder.path().join("data"), &bytes).unwrap();
    (folder, bytes)
}

#[tokio::test]
async fn a_cursor_reads_and_seeks_in_a_spawned_task() {
    let (folder, bytes) = data(3_000_001);
    for direct in [false, true] {
        let (path, options) = (
            folder.path().join("data"),
            FileOptions::new().direct(direct),
        );
        let file = Reader::new().unwrap().open_with(path, options).unwrap();
        let task = tokio::spawn(async move {
            let (mut cursor, mut all, mut line) = (file.cursor(), Vec::new(), Vec::new());
            cursor.read_to_end(&mut all).await.unwrap();
            assert_eq!(cursor.seek(SeekFrom::End(-9001)).await.unwrap(), 2_991_000);
            cursor.read_until(b'\n', &mut line).await.unwrap();
            (all, line)
        });
        let (all, line) = task.await.unwrap();
        assert!(all == bytes);
        let mut lines = bytes[2_991_000..].split_inclusive(|&byte| byte == b'\n');
        assert_eq!(line, lines.next().unwrap());
    }
}

#[tokio::test]
async fn a_store_answers_as_the_local_file_system_does() {
    const SIZE: u64 = 17_000_003;
    let (folder, _) = data(SIZE as usize);
    fs::create_dir(folder.path().join("folder")).unwrap();
    fs::write(folder.path().join("empty"), "").unwrap();
    let theirs = LocalFileSystem::new_with_prefix(folder.path()).unwrap();
    let ours = LocalStore::new(Reader::new().unwrap(), theirs.clone());
    let get = async |store: &dyn ObjectStore, name: &str, options: &GetOptions| {
        let found = store.get_opts(&name.into(), options.clone()).await;
        let found = found.map_err(|error| error.to_string())?;
        let (meta, range) = (found.meta.clone(), found.range.clone());
        Ok::<_, String>((meta, range, found.bytes().await.unwrap()))
    };
    let ranges = [
        GetRange::Bounded(5..70_000),
        GetRange::Bounded(SIZE - 5..SIZE + 5),
        GetRange::Bounded(SIZE..SIZE + 5),
        GetRange::Offset(1),
        GetRange::Suffix(8),
    ];
    let mut all = Vec::from(ranges.map(|range| GetOptions::new().with_range(Some(range))));
    all.extend([
        GetOptions::new(),
        GetOptions::new().with_if_match(Some("other")),
    ]);
    for name in ["data", "empty", "folder", "missing"] {
        for options in &all {
            let same = get(&ours, name, options).await == get(&theirs, name, options).await;
            assert!(same, "{name} {options:?}");
        }
    }

    let lists: [&[Range<u64>]; 4] = [
        &[9..20, 0..10, 9..20, 1 << 20..9 << 20, 7..7],
        &[0..1, SIZE - 5..SIZE + 5],
        &[0..1, SIZE + 1..SIZE + 5],
        &[],
    ];
    let name = Path::from("data");
    for list in lists {
        let (ours, theirs) = (ours.get_ranges(&name, list), theirs.get_ranges(&name, list));
        assert!(ours.await.ok() == theirs.await.ok(), "{list:?}");
    }

    // A file that is replaced is not served from the one before it.
    ours.put(&name, "new".into()).await.unwrap();
    ours.rename(&name, &"moved".into()).await.unwrap();
    assert_eq!(ours.get_range(&"moved".into(), 1..3).await.unwrap(), "ew");
    let listed = ours.list_with_delimiter(None).await.unwrap();
    assert_eq!(listed.objects.len(), 2);
}
