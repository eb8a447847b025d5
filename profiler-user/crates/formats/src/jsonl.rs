//! One JSON object a sample.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use base64::Engine;
use engine::{EventSpec, Processor, SampleWriter, StreamedSample};
use model::{Extras, Registers};
use serde_json::{Value, json};

pub struct Writer {
    out: BufWriter<File>,
    events: Vec<EventSpec>,
    extras: Extras,
}

impl Writer {
    pub fn new(file: File, events: &[EventSpec], extras: Extras) -> Self {
        Self { out: BufWriter::new(file), events: events.into(), extras }
    }
}

fn hex(number: u64) -> String {
    format!("{number:#x}")
}

fn registers(processor: &dyn Processor, registers: &Registers) -> Value {
    let named = processor.named(registers).into_iter();
    named.map(|(name, value)| (name, hex(value))).collect()
}

impl SampleWriter for Writer {
    fn wants_names(&self) -> bool {
        true
    }

    fn write(&mut self, sample: &StreamedSample) -> io::Result<()> {
        let (subject, raw) = (sample.subject, sample.raw);
        let event = self.events.get(usize::from(subject.event));
        let kernel = std::iter::zip(sample.kernel, sample.kernel_names)
            .map(|(address, name)| json!({ "address": hex(address.0), "name": name }));
        let user = std::iter::zip(&raw.user, sample.user_names).map(|(entry, symbols)| {
            let mut frame = json!({ "address": hex(entry.address().0), "name": symbols.first().map(|symbol| &*symbol.name) });
            if symbols.len() > 1 {
                frame["inlined"] = symbols[1..].iter().rev().map(|symbol| &*symbol.name).collect();
            }
            frame
        });
        let mut line = json!({
            "time_ns": sample.time_ns,
            "cpu": subject.cpu,
            "pid": subject.pid,
            "tid": subject.tid,
            "comm": subject.process_name.text(),
            "thread": subject.thread_name.text(),
            "event": event.map(|event| &event.name),
            "period": subject.period,
            "truncated": sample.is_truncated,
            "callchain": { "kernel": kernel.collect::<Value>(), "user": user.collect::<Value>() },
        });
        if !sample.request.is_empty() {
            line["labels"] = sample.request.labels().collect();
        }
        for overlay in sample.overlays {
            let frames = overlay.frames.iter();
            let frames = frames.map(
                |frame| json!({ "name": &*frame.name, "file": &*frame.file, "line": frame.line }),
            );
            if let Some(native) = line["callchain"]["user"].get_mut(overlay.at) {
                native["runtime"] = frames.collect();
            }
        }
        for frames in sample.foreign.chunk_by(|one, next| one.context == next.context) {
            let entries = frames.iter().map(|frame| json!({ "address": hex(frame.address) }));
            line["callchain"][frames[0].context] = entries.collect();
        }
        if let (1.., Some(state)) = (subject.state, event.and_then(|event| event.state(subject))) {
            line[state.name] = true.into();
        }
        let sets = [
            ("intr", self.extras.interrupted_registers, &raw.interrupted_registers),
            ("user", self.extras.user_registers, &raw.user_registers),
        ];
        if sets.iter().any(|(_, is_wanted, _)| *is_wanted) {
            let wanted = sets.into_iter().filter(|(_, is_wanted, _)| *is_wanted);
            let present = wanted.filter_map(|(name, _, set)| Some((name, set.as_ref()?)));
            line["regs"] =
                present.map(|(name, set)| (name, registers(sample.processor, set))).collect();
        }
        if let (1.., Some(set)) = (self.extras.stack_bytes, &raw.user_registers) {
            let sp = sample.processor.cursor(set).sp;
            let bytes = raw.stack.contiguous(sp, self.extras.stack_bytes as usize);
            line["stack"] = json!({ "sp": hex(sp), "size": bytes.len(), "data": base64::engine::general_purpose::STANDARD.encode(&bytes) });
        }
        serde_json::to_writer(&mut self.out, &line)?;
        self.out.write_all(b"\n")
    }

    fn finish(&mut self, _lost: u64) -> io::Result<()> {
        self.out.flush()
    }
}
