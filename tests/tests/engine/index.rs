//! When an index scan yields.

use std::iter;

use uring_engine::{Counters, MethodKind, Policy, StreamOptions, Yielding};

use crate::rig::{self, Data, policy};

const BATCH_ROWS: u64 = 120;
const BLOCKS: u64 = 2000;

/// Takes `limit` rows of an index of 500 batches, in which row `n` needs `block(n)`.
fn scan(data: &Data, yielding: Yielding, limit: usize, block: fn(u64) -> Option<u64>) -> Counters {
    // Under on-io the distance does not depend on how long reads take.
    let engine = rig::engine(MethodKind::IoUring, policy(Policy::PG19, "ramp=on-io"));
    let file = &data.open(&engine, false);
    let batches = (0..500).map(|batch| {
        let rows = batch * BATCH_ROWS..(batch + 1) * BATCH_ROWS;
        rows.map(move |row| (block(row).map(|number| file.block(number)), row))
    });
    let mut scan = engine.index_scan(batches, yielding, StreamOptions::new().bulk(true));
    let rows = iter::from_fn(|| {
        let (row, found) = scan.next_row()?.unwrap();
        assert_eq!(found.map(|found| found.id().number), block(row));
        found
            .filter(|_| row % 30 == 0)
            .map(|found| data.check(found));
        Some(row)
    });
    assert!(rows.take(limit).eq((0..500 * BATCH_ROWS).take(limit)));
    drop(scan);
    assert_eq!(engine.pinned(), 0);
    rig::counters(&engine)
}

#[test]
fn two_batches_collapse_a_correlated_scan_and_adaptive_yielding_cures_it() {
    let data = Data::of_blocks(BLOCKS as usize);
    let [fixed, adaptive, never] = [Yielding::Fixed(2), Yielding::Adaptive, Yielding::Never]
        .map(|yielding| scan(&data, yielding, usize::MAX, |row| Some(row / 30)));
    let size = |counters: &Counters| counters.avg_io_blocks().unwrap();
    let overlap = |counters: &Counters| counters.avg_ios_in_flight().unwrap();

    assert!(size(&fixed) <= 8.0 && overlap(&fixed) < 1.1, "{fixed:?}");
    assert!(fixed.stalls > 200, "{fixed:?}");
    assert!(size(&adaptive) > 0.95 * size(&never), "{adaptive:?}");
    assert!(
        size(&adaptive) > 14.0 && overlap(&adaptive) > 10.0,
        "{adaptive:?}"
    );
    assert!(adaptive.stalls < 10, "{adaptive:?}");
    for counters in [fixed, adaptive, never] {
        assert_eq!(counters.blocks, BLOCKS);
        assert_eq!(counters.skipped, 500 * BATCH_ROWS - BLOCKS);
    }
}

#[test]
fn an_index_only_scan_under_limit_loads_at_most_3n_plus_2_batches_unless_it_never_yields() {
    let data = Data::of_blocks(BLOCKS as usize);
    let rare = |row| (row % 12_000 == 5).then_some(row / 100);
    for finished in [0, 1, 3, 10, 40] {
        let limit = (finished * BATCH_ROWS + 10) as usize;
        let bound = 3 * finished + 2;
        let [adaptive, never] = [Yielding::Adaptive, Yielding::Never]
            .map(|yielding| scan(&data, yielding, limit, rare).batches);
        assert!(adaptive <= bound, "{adaptive} batches after {finished}");
        assert!(
            finished == 0 || never > bound.min(100),
            "{never} after {finished}"
        );
    }
}

#[test]
fn every_way_of_yielding_delivers_a_scattered_index_in_order() {
    let data = Data::of_blocks(BLOCKS as usize);
    let scattered = |row: u64| (row % 7 != 3).then_some(row / 2 * 7919 % BLOCKS);
    let ways = [0, 1, 5].map(Yielding::Fixed);
    for yielding in ways
        .into_iter()
        .chain([Yielding::Adaptive, Yielding::Never])
    {
        assert_eq!(scan(&data, yielding, 5000, scattered).errors, 0);
    }
}

#[test]
fn each_row_of_a_bad_block_gets_an_error_and_the_scan_goes_on() {
    let data = Data::of_blocks(2);
    let engine = rig::engine(MethodKind::IoUring, Policy::PG19);
    let file = data.open(&engine, false);
    let batch = [0, 9, 9, 1].map(|number| (Some(file.block(number)), ()));
    let mut scan = engine.index_scan(iter::once(batch), Yielding::Adaptive, StreamOptions::new());
    let rows = iter::from_fn(|| Some(scan.next_row()?.ok().map(|row| data.check(row.1.unwrap()))));
    assert_eq!(Vec::from_iter(rows), [Some(0), None, None, Some(1)]);
}
