//! What single flipped bits cost a store. SQLite's own account of its pages says what may be lost.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use agent::{Limits, Part, Reader, Resolution, Store, is_damage};
use model::{Filter, Profile, Span};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::support::history::{HOUR, MIDNIGHT, MINUTE, ROOMY, window};

const PAGE: usize = 4096;
const SECOND_NS: i64 = 1_000_000_000;
const START: i64 = MIDNIGHT + 48 * MINUTE;
const WINDOWS: i64 = 150;
const END: i64 = START + 10 * WINDOWS;
const PAST: Span = Span { start_ns: MIDNIGHT * SECOND_NS, end_ns: (END + HOUR) * SECOND_NS };
/// Between them they read every tier.
const QUESTIONS: [(Resolution, Part); 5] = [
    (Resolution::Coarsest, Part::Stacks),
    (Resolution::Within(10 * MINUTE * SECOND_NS), Part::Stacks),
    (Resolution::Within(MINUTE * SECOND_NS), Part::Stacks),
    (Resolution::Windows, Part::Stacks),
    (Resolution::Windows, Part::Summary),
];

/// The samples of each window, by its number.
type Samples = BTreeMap<i64, u64>;

/// Its service is its number. Every 20th is large enough to take several pages.
fn numbered_window(number: i64) -> Profile {
    let stacks = if number % 20 == 3 { 500 } else { 1 };
    let name = |stack: u64| (stack + 1000 * number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let lines: String =
        (0..stacks).map(|stack| format!("{number};f{:x} 2\n", name(stack))).collect();
    window(START + 10 * number, 10, &lines)
}

fn samples_in(profile: &Profile) -> Samples {
    let mut samples = Samples::new();
    for (key, value) in profile.samples() {
        let number = profile.label(key.labels, "service_name").unwrap().parse().unwrap();
        assert_eq!(value.weight, value.samples * 10_000_000);
        *samples.entry(number).or_default() += value.samples;
    }
    samples
}

struct Answer {
    samples: Samples,
    /// Of the blocks that were read.
    spans: Vec<Span>,
    tells_of_loss: bool,
    met_damage: bool,
}

fn ask(folder: &Path, (resolution, part): (Resolution, Part)) -> Answer {
    let (reader, mut profile) = (Reader::open(folder).unwrap(), Profile::default());
    let (mut spans, mut has_failed) = (Vec::new(), false);
    for block in reader.blocks(PAST, resolution).unwrap() {
        match reader.merge_into(&block, part, &Filter::default(), &mut profile) {
            Ok(is_there) => spans.extend(is_there.then_some(block.span)),
            Err(error) => {
                assert!(is_damage(&error), "{error:#}");
                has_failed = true;
            }
        }
    }
    Answer {
        samples: samples_in(&profile),
        spans,
        tells_of_loss: has_failed || !reader.losses().is_empty(),
        met_damage: has_failed || reader.has_met_damage(),
    }
}

/// Thousands of rebuilds would otherwise wait for the disk.
fn folder_in_memory() -> TempDir {
    TempDir::with_prefix_in("pilotlight-test-", "/dev/shm").unwrap()
}

struct Original {
    bytes: Vec<u8>,
    answers: Vec<Answer>,
    /// The blocks whose profiles lie on each page, counted from 0.
    blocks_on: BTreeMap<usize, Vec<Span>>,
}

impl Original {
    fn new() -> Self {
        let folder = folder_in_memory();
        // The second limit evicts windows, whose rows then linger on free pages.
        for (numbers, max_bytes) in [(0..WINDOWS - 1, 1 << 30), (WINDOWS - 1..WINDOWS, 600 << 10)] {
            let mut store = Store::open(folder.path(), Limits { max_bytes, ..ROOMY }).unwrap();
            numbers.for_each(|number| store.append(&numbered_window(number)).unwrap());
        }
        let answers = Vec::from_iter(QUESTIONS.map(|question| ask(folder.path(), question)));
        let truth = (0..WINDOWS).flat_map(|number| samples_in(&numbered_window(number)));
        assert_eq!(answers[0].samples, truth.collect());
        assert!(answers.iter().all(|answer| !answer.met_damage && !answer.tells_of_loss));
        let file = folder.path().join("history.sqlite");
        let blocks_on = blocks_by_page(&Connection::open(&file).unwrap());
        Self { bytes: fs::read(file).unwrap(), answers, blocks_on }
    }

    /// Returns how many samples the worst answer lacks.
    #[track_caller]
    fn judge(&self, answers: &[Answer], page: usize, what: &str) -> u64 {
        let blocks = self.blocks_on.get(&page).map_or(&[][..], Vec::as_slice);
        let judge_one = |(before, now): (&Answer, &Answer)| {
            for (number, samples) in &now.samples {
                let truth = self.answers[0].samples.get(number);
                assert_eq!(Some(samples), truth, "{what}: window {number} is miscounted");
            }
            let gone = before.samples.iter().filter(|(it, _)| !now.samples.contains_key(it));
            let gone = Vec::from_iter(gone);
            assert!(gone.is_empty() || now.tells_of_loss, "{what}: {gone:?} are lost in silence");
            for (number, _) in &gone {
                let start_ns = (START + 10 * **number) * SECOND_NS;
                let holds = |block: &Span| (block.start_ns..block.end_ns).contains(&start_ns);
                assert!(blocks.iter().any(holds), "{what}: window {number} was on another page");
            }
            assert!(now.tells_of_loss || before.spans == now.spans, "{what}: times have moved");
            assert!(!blocks.is_empty() || !now.tells_of_loss, "{what}: a loss is invented");
            gone.iter().map(|(_, samples)| **samples).sum()
        };
        std::iter::zip(&self.answers, answers).map(judge_one).max().unwrap()
    }

    /// Reads the damaged store as `query` does, then lets it be mended and written as an agent does.
    fn try_out(&self, bytes: &[u8], page: usize, what: &str) -> Cost {
        let folder = folder_in_memory();
        let folder = folder.path();
        fs::write(folder.join("history.sqlite"), bytes).unwrap();
        let answers = QUESTIONS.map(|question| ask(folder, question));
        self.judge(&answers, page, what);

        let mut store = Store::open(folder, ROOMY).expect(what);
        store.inspect().expect(what);
        store.restore().expect(what);
        if QUESTIONS.iter().any(|&question| ask(folder, question).met_damage) {
            store.note_damage();
            store.restore().expect(what);
        }
        let answers = QUESTIONS.map(|question| ask(folder, question));
        assert!(answers.iter().all(|answer| !answer.met_damage), "{what}: still damaged");
        let (lost, incidents) = (self.judge(&answers, page, what), store.incidents());
        assert!(lost == 0 || incidents.blocks_lost.get() > 0, "{what}: a loss is not counted");

        store.append(&window(END + MINUTE, 10, &format!("{WINDOWS};main 5"))).expect(what);
        let mut after = ask(folder, QUESTIONS[0]).samples;
        assert_eq!(after.remove(&WINDOWS), Some(5), "{what}: writing has stopped");
        assert_eq!(after, answers[0].samples, "{what}: writing has changed the past");
        match incidents.blocks_lost.get() {
            blocks @ 1.. => Cost::Lost(blocks),
            0 if incidents.damaged.get() > 0 => Cost::Mended,
            0 => Cost::Harmless,
        }
    }

    fn flip_each(&self, bits: impl Iterator<Item = usize>) -> BTreeMap<Cost, usize> {
        let mut results = BTreeMap::new();
        for bit in bits {
            let mut bytes = self.bytes.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let what = format!("bit {} of byte {}", bit % 8, bit / 8);
            *results.entry(self.try_out(&bytes, bit / 8 / PAGE, &what)).or_default() += 1;
        }
        println!("{} pages: {results:?}", self.bytes.len() / PAGE);
        results
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cost {
    Harmless,
    Mended,
    /// So many blocks.
    Lost(u64),
}

fn blocks_by_page(database: &Connection) -> BTreeMap<usize, Vec<Span>> {
    let number = |query: &str| database.query_row(query, [], |row| row.get::<_, i64>(0)).unwrap();
    assert!(number("PRAGMA freelist_count") > 0);
    let kinds = "SELECT count(DISTINCT name || pagetype) FROM dbstat WHERE name IN ('blocks', 'seals', 'contents')";
    assert_eq!(number(kinds), 7, "each table needs interior pages, and one overflow pages");

    let mut spans = database.prepare("SELECT start_ns, end_ns FROM blocks ORDER BY id").unwrap();
    let spans = spans.query_map([], |row| Ok(Span { start_ns: row.get(0)?, end_ns: row.get(1)? }));
    let mut spans = spans.unwrap().map(|span| span.unwrap());
    // A leaf's path is like `/003/`, and that of an overflow page of its second row `/003/001+000000`.
    let pages = "SELECT pageno - 1, path, ncell FROM dbstat WHERE name = 'contents' AND pagetype != 'internal' ORDER BY path";
    let (mut pages, mut leaf) = (database.prepare(pages).unwrap(), Vec::new());
    let pages = pages.query_map([], |row| <(u32, String, u32)>::try_from(row)).unwrap();
    let blocks_of = |(page, path, cells): (u32, String, u32)| {
        let Some((cell, _)) = path.rsplit('/').next().unwrap().split_once('+') else {
            leaf = spans.by_ref().take(cells as usize).collect();
            return (page as usize, leaf.clone());
        };
        (page as usize, vec![leaf[usize::from_str_radix(cell, 16).unwrap()]])
    };
    pages.map(|page| page.unwrap()).map(blocks_of).collect()
}

/// Distinct numbers below `limit`, the same in every run.
fn drawn(count: usize, limit: usize) -> impl Iterator<Item = usize> {
    let (mut state, mut seen) = (13_u64, BTreeSet::new());
    let draws = std::iter::repeat_with(move || {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % limit
    });
    draws.filter(move |&number| seen.insert(number)).take(count)
}

fn flip_drawn_bits(count: usize) {
    let original = Original::new();
    let results = original.flip_each(drawn(count, 8 * original.bytes.len()));
    assert!(results.contains_key(&Cost::Mended) && results.contains_key(&Cost::Lost(1)));
}

#[test]
fn none_of_50_flipped_bits_costs_more_than_its_page_or_goes_unreported() {
    flip_drawn_bits(50);
}

#[test]
fn cutting_the_last_4_kib_costs_no_more_than_that_page() {
    let original = Original::new();
    let kept = original.bytes.len() - PAGE;
    assert_ne!(original.try_out(&original.bytes[..kept], kept / PAGE, "a cut"), Cost::Harmless);
}

mod thorough {
    use super::*;

    #[test]
    #[ignore = "slow"]
    fn none_of_500_flipped_bits_costs_more_than_its_page_or_goes_unreported() {
        flip_drawn_bits(500);
    }

    #[test]
    #[ignore = "slow"]
    fn no_bit_of_a_header_costs_more_than_its_page() {
        let original = Original::new();
        let pages = original.bytes.len() / PAGE;
        original.flip_each(0..8 * 112);
        let header_bit = |bit| bit / 112 * 8 * PAGE + bit % 112;
        original.flip_each(drawn(300, pages * 112).map(header_bit));
    }

    #[test]
    #[ignore = "slow"]
    fn no_wiped_page_costs_more_than_its_blocks() {
        let original = Original::new();
        for page in 0..original.bytes.len() / PAGE {
            let mut bytes = original.bytes.clone();
            bytes[page * PAGE..][..PAGE].fill(0);
            original.try_out(&bytes, page, &format!("page {page} wiped"));
        }
    }
}
