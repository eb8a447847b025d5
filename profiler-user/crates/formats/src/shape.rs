//! How the page has shaped its graph, so that a download shows the same.

use model::{FrameKind, Profile, SampleKey};

use crate::format::Format;
use crate::view::{Shape, View};

/// A frame as the graph draws it.
type Step<'a> = (&'a str, FrameKind);

/// A frame kind's number, a dot and a name, as the page's links have it.
pub fn parse_step(text: &str) -> Option<(String, FrameKind)> {
    let (kind, name) = text.split_once('.')?;
    Some((name.into(), *FrameKind::ALL.get(kind.parse::<usize>().ok()?)?))
}

fn is_same_function((name, kind): Step, (other_name, other_kind): Step) -> bool {
    name == other_name
        && ![kind, other_kind].contains(&FrameKind::Marker)
        && (kind == FrameKind::Kernel) == (other_kind == FrameKind::Kernel)
}

impl Shape {
    fn path<'a>(&self, profile: &'a Profile, roots: &[String], key: SampleKey) -> Vec<Step<'a>> {
        let labels = roots.iter().filter_map(|name| profile.label(key.labels, name));
        let mut path: Vec<_> = labels.map(|value| (value, FrameKind::Marker)).collect();
        for frame in profile.stack(key.stack).iter().map(|&frame| profile.frame(frame)) {
            let step = (profile.string(frame.name), frame.kind);
            let is_outer = |&outer: &Step| is_same_function(outer, step);
            match self.collapses.then(|| path.iter().position(is_outer)).flatten() {
                Some(outer) => path.truncate(outer + 1),
                None => path.push(step),
            }
        }
        if path.is_empty() {
            path.push(("[no stack]", FrameKind::Marker));
        }
        if self.is_inverted {
            path.reverse();
        }
        path
    }
}

impl View {
    /// A picture has every stack, and opens zoomed. Other formats have no zoom, and leave out the rest.
    pub fn shaped(&self, profile: Profile, format: Format) -> Profile {
        if format == Format::Svg { self.drawn(profile) } else { self.zoomed(profile) }
    }

    /// The samples that the graph draws inside its zoom, with their stacks as they were.
    fn zoomed(&self, profile: Profile) -> Profile {
        if self.shape.zoom.is_empty() {
            return profile;
        }
        let zoom: Vec<Step> = self.shape.zoom.iter().map(|(name, kind)| (&**name, *kind)).collect();
        let mut inside = Profile::default();
        let is_inside = |key| self.shape.path(&profile, &self.root_labels, key).starts_with(&zoom);
        inside.merge_where(&profile, is_inside, |_| true);
        inside
    }

    /// Every sample, with its stack as the graph draws it. Labels have become frames.
    fn drawn(&self, profile: Profile) -> Profile {
        if !self.shape.collapses && !self.shape.is_inverted {
            return profile;
        }
        let mut drawn = profile.emptied();
        for (key, value) in profile.samples() {
            let path = self.shape.path(&profile, &self.root_labels, key).into_iter();
            let frames: Vec<_> = path.map(|(name, kind)| drawn.named_frame(name, kind)).collect();
            let stack = drawn.intern_stack(&frames);
            drawn.add(SampleKey { labels: Default::default(), stack, ..key }, value);
        }
        drawn
    }
}
