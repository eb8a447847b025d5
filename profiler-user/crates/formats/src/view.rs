//! How to show a profile.

use model::{EventId, FrameKind, KeptLabels, Profile, label};

#[derive(Clone, Debug, Default)]
pub struct View {
    pub title: String,
    /// Labels whose values become the first frames of each stack.
    pub root_labels: Vec<String>,
    /// The event to show in formats that hold only one.
    pub event: EventId,
    pub shape: Shape,
    /// Whether the profile has frames of a runtime, or had before they were hidden.
    pub has_runtime: bool,
}

impl View {
    /// The labels in `group_by`, then the process's name, then the thread's if it is asked for.
    pub fn root_labels(group_by: &[String]) -> Vec<String> {
        let others = group_by.iter().filter(|name| *name != label::COMM).cloned();
        let (inner, outer): (Vec<_>, Vec<_>) = others.partition(|name| name == label::THREAD);
        [outer, vec![label::COMM.into()], inner].concat()
    }

    /// The labels that an answer needs, where one of its formats may have room for all.
    pub fn kept_labels(has_room_for_all: bool, group_by: &[String]) -> KeptLabels {
        let names_tasks = !group_by.iter().all(|name| label::survives_roll_ups(name));
        if has_room_for_all && !names_tasks {
            KeptLabels::NotOfTasks
        } else {
            KeptLabels::Only(Self::root_labels(group_by))
        }
    }

    /// Shows the profile's main event.
    pub fn of(profile: &Profile, title: String, group_by: &[String]) -> Self {
        let event = profile.main_event().unwrap_or_default();
        let (root_labels, has_runtime) =
            (Self::root_labels(group_by), profile.has_frames_to_charge());
        Self { title, root_labels, event, shape: Shape::default(), has_runtime }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// A call to a function that is on the stack continues that frame.
    pub collapses: bool,
    pub is_inverted: bool,
    /// The steps from the root to the box that is zoomed into.
    pub zoom: Vec<(String, FrameKind)>,
    pub search: String,
}
