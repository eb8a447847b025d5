//! Picks the stacks that hold a function.

use foldhash::HashMap;
use regex::Regex;

use super::Profile;
use super::frame::Frame;

impl Profile {
    /// Only the samples whose stacks hold a function that `pattern` matches.
    pub fn focused(&self, pattern: &Regex) -> Profile {
        let matches = self.stacks_matching(pattern);
        let mut focused = Profile::default();
        focused.merge_where(self, |key| matches[key.stack.index()], |_| true);
        focused
    }

    /// For each stack, whether `pattern` matches one of its functions.
    pub fn stacks_matching(&self, pattern: &Regex) -> Vec<bool> {
        let frames = self.frames_matching(pattern);
        self.stacks.iter().map(|stack| stack.iter().any(|frame| frames[frame.index()])).collect()
    }

    pub(super) fn frames_matching(&self, pattern: &Regex) -> Vec<bool> {
        // A name such as `run (flask/app.py)` was copied from an answer in which it had a namesake.
        let names_a_path = pattern.as_str().contains(r"\(") && pattern.as_str().contains('/');
        let matches = |frame: &Frame| {
            pattern.is_match(self.string(frame.name))
                || names_a_path && self.possible_names(frame).any(|name| pattern.is_match(&name))
        };
        let mut known = HashMap::default();
        self.frames()
            .map(|frame| *known.entry((frame.name, frame.file)).or_insert_with(|| matches(frame)))
            .collect()
    }
}
