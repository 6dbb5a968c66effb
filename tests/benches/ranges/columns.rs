//! The `parquet` crate's asynchronous reader, over either object store.
#![expect(deprecated, reason = "it is how programs read an object store today")]

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use object_store::{ObjectStore, local::LocalFileSystem};
use parquet::arrow::arrow_reader::{ArrowPredicateFn, ArrowReaderOptions, RowFilter};
use parquet::arrow::async_reader::ParquetObjectReader;
use parquet::arrow::{ArrowWriter, ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::properties::WriterProperties;
use ringtune_tests::pairs;
use tokio::runtime::Runtime;
use uring_engine::{LocalStore, Reader};

use crate::{evict, print_rows, seconds};

const NAME: &str = "table.parquet";
const COLUMNS: usize = 40;
const GROUPS: i64 = 4;
const GROUP_ROWS: i64 = 250_000;
/// The first column numbers runs of this many rows, and the filter keeps one run in ten.
const RUN_ROWS: i64 = 2000;

pub fn write(folder: &Path) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut group = || {
        let column = |column| {
            let value = |row| match column {
                0 => row / RUN_ROWS,
                _ => random.i64(..),
            };
            let values = Int64Array::from_iter_values((0..GROUP_ROWS).map(value));
            (format!("c{column}"), Arc::new(values) as ArrayRef)
        };
        RecordBatch::try_from_iter((0..COLUMNS).map(column))
    };
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_data_page_row_count_limit(8192);
    let (file, schema) = (File::create(folder.join(NAME))?, group()?.schema());
    let mut writer = ArrowWriter::try_new(&file, schema, Some(properties.build()))?;
    for _ in 0..GROUPS {
        writer.write(&group()?)?;
        writer.flush()?;
    }
    writer.close()?;
    Ok(file.sync_all()?)
}

/// The rows of 4 columns that pass the filter.
async fn query(store: &Arc<dyn ObjectStore>, pages: PageIndexPolicy) -> Result<Vec<RecordBatch>> {
    let reader = ParquetObjectReader::new(Arc::clone(store), NAME.into());
    let reader = reader.with_footer_size_hint(512 << 10);
    let options = ArrowReaderOptions::new().with_offset_index_policy(pages);
    let builder = ParquetRecordBatchStreamBuilder::new_with_options(reader, options).await?;
    let mask =
        |columns: &[usize]| ProjectionMask::roots(builder.parquet_schema(), columns.to_vec());
    let (filtered, wanted) = (mask(&[0]), mask(&[3, 14, 25, 36]));
    let keep = ArrowPredicateFn::new(filtered, |batch: RecordBatch| {
        let runs = batch.column(0).as_primitive::<Int64Type>();
        Ok(BooleanArray::from_unary(runs, |run| run % 10 == 0))
    });
    let builder = builder.with_projection(wanted).with_batch_size(8192);
    let builder = builder.with_row_filter(RowFilter::new(vec![Box::new(keep)]));
    let (mut stream, mut rows) = (builder.build()?, Vec::new());
    while let Some(group) = stream.next_row_group().await? {
        rows.extend(group.collect::<Result<Vec<_>, _>>()?);
    }
    Ok(rows)
}

pub fn run(folder: &Path) -> Result<()> {
    const RIVALS: [&str; 2] = ["`LocalStore`", "`LocalFileSystem`"];
    let (runtime, local) = (Runtime::new()?, LocalFileSystem::new_with_prefix(folder)?);
    let stores: [Arc<dyn ObjectStore>; 2] = [
        Arc::new(LocalStore::new(Reader::new()?, local.clone())),
        Arc::new(local),
    ];
    let expected = runtime.block_on(query(&stores[1], PageIndexPolicy::Skip))?;
    assert!(expected.iter().any(|batch| batch.num_rows() > 0));
    println!("\n| Load | Store | ms per query | `LocalStore`'s lead |\n|---|---|---|---|");
    for (unit, pages) in [
        ("pages", PageIndexPolicy::Required),
        ("whole columns", PageIndexPolicy::Skip),
    ] {
        for (state, queries) in [("cold", 1), ("cached", 10)] {
            let rounds = pairs::interleave(RIVALS.len(), |rival| {
                let once = || {
                    let mut rows = Vec::new();
                    let time = seconds(|| {
                        rows = (runtime.block_on(query(&stores[rival], pages))).expect("a query");
                    });
                    assert!(rows == expected, "{} gave other rows", RIVALS[rival]);
                    time
                };
                match state {
                    "cold" => evict(&folder.join(NAME)),
                    _ => drop(once()),
                }
                (0..queries).map(|_| once()).sum::<f64>() / f64::from(queries)
            });
            print_rows(&format!("{state}, {unit}"), &RIVALS, &rounds, 1e-3);
        }
    }
    Ok(())
}
