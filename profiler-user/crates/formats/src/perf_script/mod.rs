//! The text of `perf script`: a line for each sample, then its call chain, leaf first.

mod events;
mod frames;
mod line;

use anyhow::Result;
use model::text::grouped;
use model::{Profile, label, problem};

use crate::allowance::Allowance;
use crate::lines;
use events::Events;
use line::{Head, Place};

/// A sample's labels and its entries in two tables, if it is like no other.
const SAMPLE_BYTES: usize = 128;
const MAX_FRAMES: usize = 1 << 16;

pub fn is_perf_script(text: &str) -> bool {
    let is_certain = |head: Head| head.has_time && head.has_task && !head.event.is_empty();
    let is_likely = |line| Head::parse(line).has_fields() || Place::of_chain(line).is_some();
    // Folded stacks whose counts are in a column have wide numbers too.
    let may_be_folded = |line: &str| {
        let last = line.trim().rsplit_once(char::is_whitespace);
        last.is_some_and(|(_, count)| count.parse::<f64>().is_ok())
    };
    let mut opening = lines::opening(text);
    if opening.clone().any(|line| may_be_folded(line) && line.contains(';')) {
        return false;
    }
    opening.any(|line| is_certain(Head::parse(line)) || (is_likely(line) && !may_be_folded(line)))
}

#[derive(Default)]
struct Sample<'a> {
    head: Head<'a>,
    chain: Vec<Place<'a>>,
}

struct Reader<'a> {
    profile: Profile,
    allowance: Allowance,
    events: Events<'a>,
    open: Option<Sample<'a>>,
    /// Whether the first sample's line had a time. Absent while no sample has had a line of its own.
    has_times: Option<bool>,
    has_binaries: bool,
    /// The first line that was not understood, and how many were not.
    strays: Option<(usize, &'a str, u64)>,
}

pub fn read(text: &str, allowance: Allowance) -> Result<Profile> {
    let mut reader = Reader {
        profile: Profile::default(),
        allowance,
        events: Events::default(),
        open: None,
        has_times: None,
        has_binaries: false,
        strays: None,
    };
    let mut lines = lines::numbered(text).peekable();
    while let Some((number, line)) = lines.next() {
        reader.take(number, line, lines.peek().map_or("", |(_, next)| next))?;
    }
    // Its last frame would have half a name.
    let is_cut_off = reader.has_binaries && !text.ends_with(['\n', '\r']) && reader.ends_abruptly();
    if is_cut_off {
        reader.open = None;
        reader.profile.has_uncounted_loss = true;
        reader.profile.warnings.push("it is cut off, so its last sample is left out".into());
    }
    reader.close()?;
    let Reader { mut profile, events, strays, .. } = reader;
    events.move_into(&mut profile);
    if let Some((number, line, count)) = strays {
        let (count, line) = (grouped(count), lines::quoted(line));
        profile.warnings.push(format!(
            "lines that are no sample or frame were passed over: {count}, from line {number}: {line}"
        ));
    }
    Ok(profile)
}

impl<'a> Reader<'a> {
    fn take(&mut self, number: usize, line: &'a str, next: &str) -> Result<()> {
        if line.trim().is_empty() {
            return self.end_chain();
        }
        if let Some(place) = Place::of_chain(line) {
            return self.push(place, number, line);
        }
        let head = Head::parse(line);
        // A thread's name may start with `#` too.
        if line.starts_with('#') && (line.starts_with("# ") || !head.has_fields()) {
            return Ok(());
        }
        if let Some(record) = head.record {
            let lost = record.strip_prefix("PERF_RECORD_LOST lost ");
            let lost = lost.and_then(|count| count.trim().parse().ok());
            self.profile.lost = self.profile.lost.saturating_add(lost.unwrap_or(0));
            return self.close();
        }
        if !head.has_fields() {
            if self.last_place().is_some_and(|place| place.take_source(line)) {
                return Ok(());
            }
            if let Some(place) = Place::of_unindented_chain(line) {
                return self.push(place, number, line);
            }
        }
        // perf ends each field with a space.
        let is_head = match self.has_times {
            Some(true) => head.has_time,
            Some(false) if line.ends_with(' ') => true,
            _ => head.has_fields() || Place::of_chain(next).is_some(),
        };
        if !is_head {
            self.strays.get_or_insert((number, line, 0)).2 += 1;
            return self.end_chain();
        }
        self.close()?;
        self.has_times.get_or_insert(head.has_time);
        self.open = Some(Sample { head, chain: Vec::new() });
        Ok(())
    }

    fn push(&mut self, place: Place<'a>, number: usize, line: &str) -> Result<()> {
        if self.open.is_none() && self.has_times.is_some() {
            let cause = format!("line {number} is a frame of no sample: {}", lines::quoted(line));
            let advice = "give the text as `perf script` printed it, or the perf.data file itself";
            return Err(problem(cause, advice));
        }
        let chain = &mut self.open.get_or_insert_default().chain;
        if chain.len() == MAX_FRAMES {
            let cause = format!("the chain at line {number} is past the limit of 65,536 frames");
            return Err(problem(cause, "print it with `perf script --max-stack 1000`"));
        }
        chain.push(place);
        Ok(())
    }

    fn last_place(&mut self) -> Option<&mut Place<'a>> {
        let Sample { head, chain } = self.open.as_mut()?;
        chain.last_mut().or(head.place.as_mut())
    }

    fn ends_abruptly(&mut self) -> bool {
        self.last_place().is_some_and(|place| place.binary.is_empty() && !place.is_inlined)
    }

    /// A sample with no chain yet stays open, as a tracepoint's text can have line breaks.
    fn end_chain(&mut self) -> Result<()> {
        if self.open.as_ref().is_some_and(|sample| !sample.chain.is_empty()) {
            self.close()?;
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let Some(Sample { head, chain }) = self.open.take() else { return Ok(()) };
        let chain = if chain.is_empty() { head.place.as_slice() } else { &chain };
        self.has_binaries |= chain.iter().any(|place| !place.binary.is_empty());
        self.allowance.spend(SAMPLE_BYTES)?;
        let frames = frames::intern(chain, &mut self.profile);
        let stack = self.allowance.intern_stack(&mut self.profile, &frames)?;
        let labels = self.profile.intern_labels([(label::COMM, head.comm), (label::PID, head.pid)]);
        self.events.add(head.event, head.period, (labels, stack))
    }
}
