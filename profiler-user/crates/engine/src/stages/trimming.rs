//! Ends a stack of memory in the function that asked for it.

use foldhash::HashMap;
use model::{Frame, FrameId, Profile, Role};

use super::batches::Unwound;
use crate::events::Standing;

/// For the frames of one profile.
#[derive(Default)]
pub struct Trimmer(HashMap<FrameId, Standing>);

impl Trimmer {
    /// A last frame that is no function stays. Absent if the sample is void.
    pub fn trim(
        &mut self,
        stack: &mut Vec<FrameId>,
        sample: &Unwound,
        profile: &Profile,
        judge: fn(&Profile, &Frame) -> Standing,
    ) -> Option<()> {
        let end = stack.len() - usize::from(sample.awaited.is_some());
        let (mut of_program, mut of_anyone, mut is_script) = (None, None, false);
        let mut first_of_ours = usize::MAX;
        for (index, &id) in stack[..end].iter().enumerate() {
            match *self.0.entry(id).or_insert_with(|| judge(profile, profile.frame(id))) {
                Standing::Collecting if matches!(sample.subject.role, Role::Object { .. }) => {
                    return None;
                }
                Standing::Collecting | Standing::OfRuntime => of_anyone = Some(index),
                Standing::Plumbing => {}
                Standing::Ours => first_of_ours = first_of_ours.min(index),
                standing => {
                    (of_program, of_anyone, is_script) =
                        (Some(index), Some(index), standing == Standing::Script)
                }
            }
        }
        // What a runtime allocates for no script is its own doing.
        if let Some(last) = if is_script { of_program } else { of_anyone } {
            stack.drain(last + 1..end);
            if first_of_ours < last {
                stack.retain(|id| self.0.get(id) != Some(&Standing::Ours));
            }
        }
        Some(())
    }
}
