//! The tables and indexes that a statement uses, and how to drop them from shared buffers.

use super::libpq::{Rows, records};

/// A transaction keeps its locks, so they name what it read, even inside functions. Those on TOAST
/// tables are given up after each value, so these are added. The largest comes first.
pub const RELATIONS_QUERY: &str = "\
    WITH locked AS (SELECT c.oid, c.reltoastrelid FROM pg_catalog.pg_locks l \
        JOIN pg_catalog.pg_class c ON c.oid = l.relation \
        WHERE l.pid = pg_catalog.pg_backend_pid() AND c.oid >= 16384) \
    SELECT c.oid, c.relname, pg_catalog.pg_relation_filepath(c.oid), a.amname, t.spcname, \
        (SELECT option_value FROM pg_catalog.pg_options_to_table(t.spcoptions) \
         WHERE option_name = 'effective_io_concurrency') \
    FROM pg_catalog.pg_class c \
    JOIN pg_catalog.pg_am a ON a.oid = c.relam \
    JOIN pg_catalog.pg_database d ON d.datname = pg_catalog.current_database() \
    JOIN pg_catalog.pg_tablespace t ON t.oid = coalesce(nullif(c.reltablespace, 0), d.dattablespace) \
    WHERE c.relkind IN ('r', 'i', 'm', 't') AND c.oid IN (SELECT oid FROM locked \
        UNION SELECT reltoastrelid FROM locked \
        UNION SELECT indexrelid FROM pg_catalog.pg_index JOIN locked ON indrelid = reltoastrelid) \
    ORDER BY pg_catalog.pg_relation_size(c.oid) DESC";

/// The function of `pg_buffercache` that evicts, and the schema that holds it. That of 18 is first.
pub const EVICTOR_QUERY: &str = "\
    SELECT p.proname, p.pronamespace::regnamespace FROM pg_catalog.pg_proc p \
    JOIN pg_catalog.pg_depend d ON d.objid = p.oid AND d.deptype = 'e' \
    JOIN pg_catalog.pg_extension e ON e.oid = d.refobjid AND e.extname = 'pg_buffercache' \
    WHERE p.proname IN ('pg_buffercache_evict_relation', 'pg_buffercache_evict') \
        AND current_setting('is_superuser')::bool ORDER BY 1 DESC LIMIT 1";

pub struct Relation {
    oid: u32,
    pub name: String,
    pub file: String,
    pub is_btree: bool,
    /// Its tablespace's name and `effective_io_concurrency`, if the tablespace has its own.
    pub overridden: Option<(String, u32)>,
}

impl Relation {
    pub fn all(rows: Rows) -> Vec<Self> {
        let relation = |[oid, name, file, method, tablespace, setting]: [String; 6]| {
            Some(Self {
                oid: oid.parse().ok()?,
                name,
                file,
                is_btree: method == "btree",
                overridden: setting.parse().ok().map(|depth| (tablespace, depth)),
            })
        };
        records(rows).filter_map(relation).collect()
    }
}

pub struct Evictor {
    function: String,
    schema: String,
}

impl Evictor {
    pub fn among(rows: Rows) -> Option<Self> {
        let [function, schema] = records(rows).next()?;
        Some(Self { function, schema })
    }

    pub fn statement(&self, relations: &[Relation]) -> String {
        let Self { function, schema } = self;
        let oids = Vec::from_iter(relations.iter().map(|relation| relation.oid.to_string()));
        let relations = format!("unnest('{{{}}}'::oid[]) relation", oids.join(","));
        match function.as_str() {
            "pg_buffercache_evict_relation" => {
                format!("SELECT count({schema}.{function}(relation)) FROM {relations}")
            }
            _ => format!(
                "SELECT count({schema}.{function}(bufferid)) FROM {schema}.pg_buffercache \
                 WHERE relfilenode IN (SELECT pg_catalog.pg_relation_filenode(relation) FROM {relations}) \
                 AND reldatabase = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())"
            ),
        }
    }
}
