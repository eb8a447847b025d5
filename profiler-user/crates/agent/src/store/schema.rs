//! The tables of each version of the format, and which version a database has.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use model::problem;
use rusqlite::Connection;

use super::damage::damage;

/// "PLIT"
pub const APPLICATION_ID: u32 = 0x504c_4954;

/// Entry N takes a store from version N to N + 1. Released entries never change, and each changes
/// the tables, which is how a damaged version number is told from a true one.
pub const MIGRATIONS: [&str; 4] = [BLOCKS, QUEUE, SEALS, TRACES];
pub const CURRENT: usize = MIGRATIONS.len();
pub const FIRST_WITH_QUEUE: usize = 2;
pub const FIRST_WITH_SEALS: usize = 3;
pub const FIRST_WITH_TRACES: usize = 4;

const BLOCKS: &str = "
    CREATE TABLE blocks (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        tier INTEGER NOT NULL,
        start_ns INTEGER NOT NULL,
        end_ns INTEGER NOT NULL,
        sampled_ns INTEGER NOT NULL,
        clock_ns INTEGER NOT NULL,
        parent INTEGER REFERENCES blocks ON DELETE CASCADE,
        children INTEGER NOT NULL,
        bytes INTEGER NOT NULL
    );
    CREATE INDEX blocks_by_parent ON blocks (parent, end_ns);
    CREATE INDEX blocks_by_tier ON blocks (tier, id, bytes);
    CREATE INDEX blocks_by_clock ON blocks (clock_ns);
    CREATE TABLE contents (
        block INTEGER PRIMARY KEY REFERENCES blocks ON DELETE CASCADE,
        summary BLOB NOT NULL,
        stacks BLOB NOT NULL
    );
";

/// Windows are numbered with no gaps, so that whoever follows them knows how many it missed.
const QUEUE: &str = "
    CREATE TABLE windows (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        block INTEGER NOT NULL UNIQUE REFERENCES blocks ON DELETE CASCADE
    );
    CREATE TABLE identity AS SELECT random() AS id;
";

/// No two tables have rows of one shape, so that `remains` can tell them apart without the b-trees.
const SEALS: &str = "
    ALTER TABLE blocks ADD COLUMN lost_ns INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE seals (
        block INTEGER PRIMARY KEY REFERENCES blocks ON DELETE CASCADE,
        seal BLOB NOT NULL
    );
    CREATE TABLE tally (seals INTEGER NOT NULL, negated INTEGER NOT NULL);
    INSERT INTO tally VALUES (0, 0);
    CREATE TRIGGER seal_added AFTER INSERT ON seals
        BEGIN UPDATE tally SET seals = seals + 1, negated = negated - 1; END;
    CREATE TRIGGER seal_removed AFTER DELETE ON seals
        BEGIN UPDATE tally SET seals = seals - 1, negated = negated + 1; END;
    CREATE TABLE gaps (before_ns INTEGER NOT NULL, clock_ns INTEGER NOT NULL, blocks INTEGER NOT NULL);
";

const TRACES: &str = "
    CREATE TABLE traces (
        block INTEGER PRIMARY KEY REFERENCES blocks ON DELETE CASCADE,
        checksum INTEGER NOT NULL,
        marks BLOB NOT NULL
    );
";

/// What [`tables`] gives for each version, from 0.
static TABLES: LazyLock<Vec<Vec<String>>> = LazyLock::new(|| {
    let of_version = |version| {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(&MIGRATIONS[..version].concat())?;
        tables(&connection)
    };
    (0..=CURRENT).map(|version| of_version(version).expect("the migrations are valid")).collect()
});

fn tables(connection: &Connection) -> rusqlite::Result<Vec<String>> {
    let query = "SELECT concat(type, name, tbl_name, sql) FROM sqlite_schema ORDER BY name";
    let without_spaces = |text: String| text.split_whitespace().collect();
    connection.prepare(query)?.query_map([], |row| row.get(0).map(without_spaces))?.collect()
}

/// 0 for an empty database.
pub fn version(connection: &Connection, file: &Path) -> Result<usize> {
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    let stated = pragma("user_version")?.cast_unsigned() as usize;
    let is_ours = pragma("application_id")?.cast_unsigned() == APPLICATION_ID;
    let found = tables(connection).map(|tables| TABLES.iter().position(|known| *known == tables));
    let is_one_bit_off = matches!(found, Ok(Some(found)) if (found ^ stated).is_power_of_two());
    if is_ours && stated > CURRENT && !is_one_bit_off {
        let file = file.display();
        let cause =
            format!("{file} has format {stated}, which is newer than this version's {CURRENT}");
        return Err(problem(cause, "upgrade pilotlight, or give --data-dir another folder"));
    }
    match found? {
        Some(found) if found == stated && (is_ours || found == 0) => Ok(found),
        None if !is_ours => Err(problem(
            format!("{} is another program's database", file.display()),
            "give --data-dir another folder",
        )),
        _ => Err(damage("its tables are not those of its format")),
    }
}
