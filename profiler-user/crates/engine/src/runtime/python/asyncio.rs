//! Finds asyncio's tasks, and follows each one's chain of awaits.

use host::Memory;
use model::Retry;
use pilotlight_ebpf::go::Words;
use pilotlight_ebpf::runtime::python::ABSENT;

use super::build::Python;
use super::objects::{BODY, Objects, Types};

const MAX_TASKS: usize = 1 << 18;
const SLOTS_A_READ: u64 = 1 << 12;
const MAX_AWAITS: usize = 250;
/// Since 3.14, how far under its link a task has its coroutine.
const COROUTINE_UNDER_LINK: u64 = 24;
/// Before that, it is the first coroutine among so many of the task's words.
const TASK_WORDS: u64 = 24;

#[derive(Default)]
pub struct Tasks {
    /// Before 3.14: the set of weak references to them, once asyncio has been imported.
    set: Option<u64>,
    /// How many modules there were at the last search.
    modules: u64,
    searches: Retry,
    coroutine_offset: Option<u64>,
}

/// The interpreter frames of a task, innermost first, and whether it only waits for its turn.
pub struct Awaits {
    pub frames: Vec<u64>,
    pub is_ready: bool,
}

impl Tasks {
    /// Their links, or their weak references.
    pub fn all(
        &mut self,
        python: &Python,
        objects: &Objects,
        threads: &[u64],
        memory: Memory,
        now_ns: u64,
    ) -> Option<Vec<u64>> {
        let (pages, offsets, types) = (objects.pages, &python.tasks, python.types?);
        if offsets.thread_tasks != ABSENT {
            let heads =
                threads.iter().map(|thread| thread.wrapping_add(offsets.thread_tasks.into()));
            return Some(links_from(heads, |link| pages.word(link)));
        }
        if self.set.is_none() && self.searches.is_due(now_ns) {
            let interpreter =
                pages.field(*threads.last()?, python.settings.offsets.thread_interpreter);
            self.search(
                objects,
                pages.field(interpreter, offsets.interpreter_modules),
                types,
                now_ns,
            );
        }
        let [mask, table] = pages.words(self.set?.wrapping_add(32))?;
        let (slots, mut references) = (mask.min(4 * MAX_TASKS as u64 - 1) + 1, Vec::new());
        let mut entries = vec![[0u64; 2]; slots.min(SLOTS_A_READ) as usize];
        for first in (0..slots).step_by(entries.len()) {
            memory
                .read(table.wrapping_add(16 * first), bytemuck::cast_slice_mut(&mut entries))
                .then_some(())?;
            // An entry that was removed has the hash -1.
            references.extend(
                entries
                    .iter()
                    .filter(|[key, hash]| *key != 0 && *hash != u64::MAX)
                    .map(|[key, _]| *key),
            );
            references.truncate(MAX_TASKS);
        }
        Some(references)
    }

    fn search(&mut self, objects: &Objects, modules: u64, types: Types, now_ns: u64) {
        let count = objects.length_of(modules);
        if self.modules == count {
            return;
        }
        self.searches.put_off_briefly(now_ns);
        let Some(module) = objects.item(modules, "asyncio.tasks") else {
            self.modules = count;
            return;
        };
        let name = if objects.minor < 12 { "_all_tasks" } else { "_scheduled_tasks" };
        let set = objects
            .item(objects.pages.field(module, BODY), name)
            .map(|weak_set| objects.first_attribute(weak_set));
        // The module makes a set of its own, and then takes that of its part in C.
        let is_imported =
            objects.item(objects.pages.field(module, BODY), "_c_register_task").is_some();
        self.set = set.filter(|&set| is_imported && objects.type_of(set) == types.set);
    }

    /// Absent unless the task is suspended.
    pub fn awaits(&mut self, python: &Python, objects: &Objects, entry: u64) -> Option<Awaits> {
        let (pages, types) = (objects.pages, python.types?);
        let is_coroutine = |place: u64| objects.type_of(pages.word(place)) == types.coroutine;
        let place = if python.tasks.thread_tasks != ABSENT {
            entry.wrapping_sub(COROUTINE_UNDER_LINK)
        } else {
            (objects.type_of(entry) == types.reference).then_some(())?;
            let task = pages.field(entry, BODY);
            let search = || {
                (2..TASK_WORDS)
                    .map(|index| 8 * index)
                    .find(|offset| is_coroutine(task.wrapping_add(*offset)))
            };
            // One that was freed has left `None` here, and a class's name is in its type.
            let is_alive = pages.value(pages.field(pages.field(task, 8), 24)) != Some(*b"NoneType");
            is_alive.then_some(())?;
            self.coroutine_offset = self.coroutine_offset.or_else(search);
            task.wrapping_add(self.coroutine_offset?)
        };
        is_coroutine(place).then_some(())?;
        let (mut frames, mut object) = (Vec::new(), pages.word(place));
        while frames.len() < MAX_AWAITS {
            if objects.type_of(object) == types.generator_step {
                object = pages.field(object, BODY);
            }
            let kind = objects.type_of(object);
            if ![types.coroutine, types.generator, types.async_generator].contains(&kind) {
                break;
            }
            let (frame, awaited) = suspended(python, objects, object)?;
            frames.push(frame);
            // A plain generator may have yielded with anything on top of its values.
            if kind == types.generator {
                break;
            }
            object = awaited;
        }
        frames.reverse();
        // The future that it waits for comes just before its coroutine.
        Some(Awaits { frames, is_ready: pages.word(place.wrapping_sub(8)) == 0 })
    }
}

/// The frame of a coroutine that is suspended, and the last of its values, which is what it awaits.
fn suspended(
    python: &Python,
    Objects { pages, minor, .. }: &Objects,
    coroutine: u64,
) -> Option<(u64, u64)> {
    let offsets = &python.tasks;
    let at = |base: u64, offset: u16| base.wrapping_add(offset.into());
    let frame = if *minor < 11 {
        pages.field(coroutine, offsets.coroutine_frame)
    } else {
        at(coroutine, offsets.coroutine_frame)
    };
    let (top, values) = (at(frame, offsets.frame_top), at(frame, offsets.frame_values));
    let past =
        |values: u64| Some(values.wrapping_add_signed(8 * i64::from(pages.value::<i32>(top)?)));
    let state = || {
        pages.value::<i8>(at(if *minor < 11 { frame } else { coroutine }, offsets.coroutine_state))
    };
    let (is_suspended, end) = match minor {
        // It has no top while it runs, and no last instruction until it starts.
        ..=9 => (
            pages.value::<i32>(at(frame, python.settings.offsets.frame_instruction))? >= 0,
            pages.word(top),
        ),
        10 => (state()? == -1, past(pages.word(values))?),
        11 | 12 => (state()? == -1, past(values)?),
        13 => (matches!(state()?, -2 | -1), past(values)?),
        _ => (matches!(state()?, -2 | -1), pages.word(top)),
    };
    // Since 3.14, the low bits of a reference are flags.
    (is_suspended && end != 0).then(|| (frame, pages.word(end.wrapping_sub(8)) & !7))
}

/// The links of circular lists, each once: a list that changes as it is read can lead anywhere.
fn links_from(heads: impl Iterator<Item = u64>, next: impl Fn(u64) -> u64) -> Vec<u64> {
    let (heads, mut links) = (Vec::from_iter(heads), Vec::new());
    let mut seen = foldhash::HashSet::from_iter(heads.iter().copied().chain([0]));
    for head in heads {
        let mut link = next(head);
        while links.len() < MAX_TASKS && seen.insert(link) {
            links.push(link);
            link = next(link);
        }
    }
    links
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_that_never_returns_to_its_head_has_each_task_once() {
        let next = |link| [0, 3, 6, 4, 5, 3, 2][link as usize];
        assert_eq!(links_from([1, 2].into_iter(), next), [3, 4, 5, 6]);
    }
}
