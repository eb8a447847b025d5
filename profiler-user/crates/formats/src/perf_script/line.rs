//! One line of `perf script`. Any field may be absent and a name may hold spaces and digits, so a
//! number is known by its neighbours, and by the width that perf pads it to.

/// Each width counts the spaces before the word.
const TASK_WIDTH: usize = 6;
const PERIOD_WIDTH: usize = 11;
/// Of an address that starts its line. After another field it has one more.
const ADDRESS_WIDTH: usize = 17;
/// A name of 15 bytes has at most eight words, and the other fields are fewer.
const MAX_HEAD_WORDS: usize = 16;

#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    start: usize,
    width: usize,
}

fn words(line: &str) -> impl Iterator<Item = Word<'_>> {
    let (mut start, mut last_end) = (0, 0);
    line.split([' ', '\t']).filter_map(move |text| {
        let word = Word { text, start, width: start + text.len() - last_end };
        start += text.len() + 1;
        if text.is_empty() {
            return None;
        }
        last_end = start - 1;
        Some(word)
    })
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_id(text: &str) -> bool {
    is_digits(text) || text == "-1"
}

impl<'a> Word<'a> {
    fn end(self) -> usize {
        self.start + self.text.len()
    }

    /// As if another field came before it.
    fn is_as_wide_as(self, width: usize) -> bool {
        self.width + usize::from(self.width == self.end()) >= width
    }

    fn address(self) -> Option<u64> {
        u64::from_str_radix(self.text, 16).ok().filter(|_| !self.text.starts_with('+'))
    }

    fn is_time(self) -> bool {
        let parts = self.text.strip_suffix(':').and_then(|time| time.split_once('.'));
        parts.is_some_and(|(seconds, fraction)| is_digits(seconds) && is_digits(fraction))
    }

    fn is_cpu(self) -> bool {
        self.text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).is_some_and(is_id)
    }

    /// A number alone is most often a thread's, so only `PID/TID` gives one.
    fn pid(self) -> Option<&'a str> {
        let (pid, tid) = self.text.split_once('/')?;
        (is_id(pid) && is_id(tid)).then_some(pid)
    }

    fn is_task(self) -> bool {
        self.pid().is_some() || (is_id(self.text) && self.is_as_wide_as(TASK_WIDTH))
    }

    fn event(self) -> Option<&'a str> {
        self.text.strip_suffix(':').filter(|name| !name.is_empty())
    }
}

/// A frame, as perf prints it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place<'a> {
    pub address: u64,
    /// Each text is empty where it was not printed.
    pub symbol: &'a str,
    pub binary: &'a str,
    pub is_inlined: bool,
    pub file: &'a str,
    pub line: u32,
}

impl<'a> Place<'a> {
    fn after(address: Word, line: &'a str) -> Option<Self> {
        let (symbol, binary) = split_binary(line[address.end()..].trim_end());
        let symbol = symbol.trim();
        let is_offset = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        let with_offset = symbol.rsplit_once("+0x").filter(|(_, digits)| is_offset(digits));
        let is_inlined = binary == "inlined";
        Some(Self {
            address: address.address()?,
            symbol: with_offset.map_or(symbol, |(name, _)| name),
            binary: if is_inlined { "" } else { binary },
            is_inlined,
            ..Self::default()
        })
    }

    /// A line of a call chain, which has a tab before its address, or spaces in its place.
    pub fn of_chain(line: &'a str) -> Option<Self> {
        let first = words(line).next()?;
        if !line.starts_with('\t') && first.width <= ADDRESS_WIDTH {
            return None;
        }
        Self::after(first, line)
    }

    /// The same where the indentation was lost.
    pub fn of_unindented_chain(line: &'a str) -> Option<Self> {
        Self::after(words(line).next()?, line).filter(|it| !it.binary.is_empty() || it.is_inlined)
    }

    /// Takes the line that `-F +srcline` puts under a frame, if this is one.
    pub fn take_source(&mut self, line: &'a str) -> bool {
        let Some(text) = line.strip_prefix("  ").filter(|text| !text.starts_with(' ')) else {
            return false;
        };
        let inlined = text.trim_end().strip_suffix(" (inlined)");
        let text = inlined.unwrap_or(text.trim_end());
        match text.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?))) {
            Some(("??", _)) => {}
            Some(source) => (self.file, self.line) = source,
            // With no line, perf prints the binary or the symbol, and an offset.
            None if text.ends_with(']') || text.rsplit('+').next().is_some_and(is_digits) => {}
            None => return false,
        }
        self.is_inlined |= inlined.is_some();
        true
    }
}

/// The symbol, and the binary in brackets after it. Both may hold brackets of their own, and fields
/// such as registers may follow.
fn split_binary(text: &str) -> (&str, &str) {
    if let Some(inner) = text.strip_suffix(')') {
        let mut depth = 1;
        let opening = inner.bytes().rposition(|byte| {
            depth += i32::from(byte == b')') - i32::from(byte == b'(');
            depth == 0
        });
        if let Some(at) = opening.filter(|&at| inner[..at].ends_with(' ')) {
            return (&inner[..at], &inner[at + 1..]);
        }
    }
    let followed = text.find(" (/").or_else(|| text.find(" ([")).and_then(|at| {
        let (binary, _) = text[at + 2..].split_once(") ")?;
        Some((&text[..at], binary))
    });
    followed.unwrap_or((text, ""))
}

/// On the line of a sample with no call chain.
fn instruction_address(line: &str) -> Option<Word<'_>> {
    let is_address = |word: &Word| word.width >= ADDRESS_WIDTH && word.address().is_some();
    let last = words(line).filter(is_address).last()?;
    // After a tracepoint's text or a data address, perf leaves out a space. Either can hold such a
    // number too, but a data address follows the event, and such text names no binary.
    let before = line[..last.start].trim_end();
    let follows_text = !before.ends_with(':') && before.contains(": ");
    let has_binary =
        || Place::after(last, line).is_some_and(|it| it.binary.starts_with(['/', '[']));
    (last.is_as_wide_as(ADDRESS_WIDTH + 1) || (follows_text && has_binary())).then_some(last)
}

/// The line that starts a sample. Any line gives one, if only with a name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Head<'a> {
    pub comm: &'a str,
    pub pid: &'a str,
    pub has_task: bool,
    pub has_time: bool,
    pub period: Option<u64>,
    pub event: &'a str,
    /// A sample with no call chain has its one frame here.
    pub place: Option<Place<'a>>,
    /// What follows the time on the line of a record that is no sample.
    pub record: Option<&'a str>,
}

impl<'a> Head<'a> {
    pub fn parse(line: &'a str) -> Self {
        let address = instruction_address(line);
        let fields = &line[..address.map_or(line.len(), |word| word.start)];
        let mut head =
            Self { place: address.and_then(|it| Place::after(it, line)), ..Self::default() };

        let all: Vec<_> = words(fields).take(MAX_HEAD_WORDS).collect();
        let record = all.iter().find(|word| word.text.starts_with("PERF_RECORD_"));
        head.record = record.map(|word| &line[word.start..]);
        let of_task = match all.iter().position(|word| word.is_time()) {
            Some(time) => {
                head.has_time = true;
                let mut rest = all[time + 1..].iter().peekable();
                let period = rest.next_if(|word| is_digits(word.text));
                head.period = period.and_then(|word| word.text.parse().ok());
                head.event = rest.next().and_then(|word| word.event()).unwrap_or_default();
                &all[..time]
            }
            None => head.take_period_and_event(&all),
        };
        let task = of_task.iter().rposition(|word| word.is_task());
        head.has_task = task.is_some();
        head.pid = task.and_then(|at| of_task[at].pid()).unwrap_or_default();
        let after_name = task.or_else(|| of_task.iter().rposition(|word| word.is_cpu()));
        let name = &of_task[..after_name.unwrap_or(of_task.len())];
        head.comm = name.last().map_or("", |word| line[..word.end()].trim_start());
        head
    }

    /// For a line with no time. Returns the words before them.
    fn take_period_and_event<'w>(&mut self, mut words: &'w [Word<'a>]) -> &'w [Word<'a>] {
        // A name can have a colon too, as `tmux: server` does.
        let is_event = |at: usize| {
            let follows_number = at > 0 && (words[at - 1].is_task() || words[at - 1].is_cpu());
            words[at].event().is_some() && (follows_number || at + 1 == words.len())
        };
        if let Some(at) = (0..words.len()).find(|&at| is_event(at)) {
            self.event = words[at].event().unwrap_or_default();
            words = &words[..at];
        }
        if let [before @ .., last] = words
            && last.is_as_wide_as(PERIOD_WIDTH)
            && is_digits(last.text)
        {
            self.period = last.text.parse().ok();
            words = before;
        }
        words
    }

    /// Whether it has fields that other text is unlikely to.
    pub fn has_fields(&self) -> bool {
        let has_number = self.has_task || self.period.is_some();
        self.has_time || self.place.is_some() || (has_number && !self.event.is_empty())
    }
}
