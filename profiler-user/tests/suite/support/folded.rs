//! Folded stacks, parsed, and the claims that tests make about them.

use std::cmp::Reverse;
use std::fmt;

#[derive(Clone)]
pub struct Stack {
    pub process: String,
    pub truncated: bool,
    /// Root first, with their suffixes.
    pub user: Vec<String>,
    /// Root first, without their suffix.
    pub kernel: Vec<String>,
    pub count: u64,
}

impl Stack {
    fn parse(line: &str) -> Self {
        let (frames, count) = line.rsplit_once(' ').unwrap_or_else(|| panic!("no count: {line}"));
        let waiter = frames.split(";[woken by]").next().unwrap();
        let mut frames = waiter.split(';').peekable();
        let process = frames.next().unwrap().to_owned();
        let truncated = frames.next_if_eq(&"[truncated]").is_some();
        let mut user = Vec::new();
        while let Some(frame) = frames.next_if(|frame| !frame.ends_with("_[k]")) {
            user.push(frame.to_owned());
        }
        let kernel = frames
            .map(|frame| frame.strip_suffix("_[k]").map(str::to_owned))
            .collect::<Option<_>>()
            .unwrap_or_else(|| panic!("a user frame above the kernel's: {line}"));
        Self { process, truncated, user, kernel, count: count.parse().unwrap() }
    }

    /// Whether a user frame has exactly this name.
    pub fn has(&self, name: &str) -> bool {
        self.user.iter().any(|frame| frame == name)
    }

    pub fn ends_with(&self, names: &[&str]) -> bool {
        self.user.len() >= names.len() && self.user[self.user.len() - names.len()..] == *names
    }

    /// The user frames above `_start` and libc's two, if the stack is whole and starts with those.
    pub fn above_libc(&self) -> Option<&[String]> {
        // With libc's debug information installed, its frames may have inlined ones.
        let mut real = self.user.iter().enumerate().filter(|(_, frame)| !frame.ends_with("_[i]"));
        let ((_, start), (_, entry), (_, call)) = (real.next()?, real.next()?, real.next()?);
        let (first, _) = real.next()?;
        let is_rooted = !self.truncated
            && start == "_start"
            && entry.starts_with("__libc_start_main")
            && (call == "__libc_start_call_main" || call.starts_with("libc.so.6+0x"));
        is_rooted.then(|| &self.user[first..])
    }

    /// Whether the user stack is `_start`, libc's frames, and then exactly these.
    pub fn is(&self, names: &[&str]) -> bool {
        self.above_libc().is_some_and(|frames| frames == names)
    }

    pub fn reaches_libc_entry(&self) -> bool {
        !self.truncated && self.user.iter().any(|frame| frame.starts_with("__libc_start_main"))
    }

    /// Whether it is whole, and was taken in exec, exit or the loader's start-up.
    pub fn is_outside_program(&self) -> bool {
        let is_loader = |frame: &String| frame.starts_with("_dl_") || frame.starts_with("ld-linux");
        let in_loader = !self.reaches_libc_entry() && self.user.iter().take(3).any(is_loader);
        !self.truncated && (self.user.is_empty() || self.user == ["_start"] || in_loader)
    }
}

pub struct Profile {
    pub stacks: Vec<Stack>,
}

impl Profile {
    pub fn parse(text: &str) -> Self {
        Self { stacks: text.lines().map(Stack::parse).collect() }
    }

    pub fn total(&self) -> u64 {
        self.count(|_| true)
    }

    pub fn count(&self, wanted: impl Fn(&Stack) -> bool) -> u64 {
        self.stacks.iter().filter(|stack| wanted(stack)).map(|stack| stack.count).sum()
    }

    pub fn only(&self, wanted: impl Fn(&Stack) -> bool) -> Self {
        Self { stacks: self.stacks.iter().filter(|stack| wanted(stack)).cloned().collect() }
    }

    /// Asserts that at least `percent` of the samples are good, and that there are enough to tell.
    #[track_caller]
    pub fn assert_share(&self, percent: f64, is_good: impl Fn(&Stack) -> bool) {
        let (good, total) = (self.count(&is_good), self.total());
        assert!(total >= 20, "only {total} samples:\n{self}");
        assert!(
            good as f64 >= total as f64 * percent / 100.0,
            "{good} of {total} samples are as expected, under {percent}%. The others:\n{}",
            self.only(|stack| !is_good(stack))
        );
    }

    /// Asserts that 99.9% of samples have exactly the stack `names`, from `_start`. Those that are
    /// whole and were taken on the way there or back are set aside, but must be the lesser part.
    #[track_caller]
    pub fn assert_true_stack(&self, names: &[&str]) {
        let is_on_the_way = |stack: &Stack| {
            if names.iter().any(|name| stack.has(name)) {
                let frames = stack.above_libc().unwrap_or(&[]);
                (1..names.len()).contains(&frames.len()) && *frames == names[..frames.len()]
            } else {
                let in_start_up =
                    !stack.truncated && stack.user.first().is_some_and(|root| root == "_start");
                stack.is_outside_program() || in_start_up
            }
        };
        self.only(|stack| !is_on_the_way(stack)).assert_share(99.9, |stack| stack.is(names));
        self.assert_share(MOSTLY, |stack| stack.is(names));
    }
}

/// The least percentage of a workload's samples that its burning gets. Starting and ending a
/// process take the rest, and are slow under emulation.
pub const MOSTLY: f64 = 75.0;

/// The heaviest stacks, for a failure's message.
impl fmt::Display for Profile {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut stacks: Vec<&Stack> = self.stacks.iter().collect();
        stacks.sort_by_key(|stack| Reverse(stack.count));
        for stack in stacks.iter().take(12) {
            write!(out, "{:6} {}", stack.count, stack.process)?;
            if stack.truncated {
                write!(out, ";[truncated]")?;
            }
            for repeats in stack.user.chunk_by(PartialEq::eq) {
                match repeats.len() {
                    1 => write!(out, ";{}", repeats[0])?,
                    times => write!(out, ";{} x{times}", repeats[0])?,
                }
            }
            writeln!(out, " | {}", stack.kernel.join(";"))?;
        }
        Ok(())
    }
}

#[test]
fn only_a_whole_and_exact_stack_is_the_true_one() {
    let libc = "_start;__libc_start_main;libc.so.6+0x271d0";
    for (frames, expected) in [
        (format!("{libc};main;work"), true),
        (format!("{libc};main;work;schedule_[k]"), true),
        (format!("{libc};main;extra_[i];work"), false),
        (format!("{libc};work"), false),
        (format!("[truncated];{libc};main;work"), false),
        ("_start;main;work".to_owned(), false),
    ] {
        assert_eq!(
            Stack::parse(&format!("app;{frames} 1")).is(&["main", "work"]),
            expected,
            "{frames}"
        );
    }
}
