//! Looks at the tasks of one process, or at a sample of them, and groups those that are alike.

use foldhash::HashMap;
use model::{Miss, Sample, Subject};

use super::post::Post;
use crate::runtime::{Outside, Task};

/// Tasks that have one stack.
pub struct Crowd {
    pub task: Task,
    pub seen: u64,
    /// How many those stand for.
    pub size: f64,
}

/// By their keys, and whether every task was read. A key that `is_known` is a stack that has been
/// proven, and is not kept; any other must read the same twice.
pub fn look_at_tasks(
    post: &Post,
    subject: &Subject,
    outside: &mut dyn Outside,
    most: usize,
    is_known: impl Fn(u64) -> bool,
) -> (HashMap<u64, Crowd>, bool) {
    let count =
        post.reading(subject, |memory| outside.count_tasks(memory, post.host.monotonic_ns()));
    let (mut crowds, mut is_whole) = (HashMap::<u64, Crowd>::default(), count <= most);
    let mut room_bytes = post.outbox.limit_bytes();
    for (index, size) in chosen(count, most, host::random::fraction()) {
        let mut read = || post.reading(subject, |memory| outside.task(index, memory));
        let Some(mut task) = read() else { continue };
        let is_proven = crowds.contains_key(&task.key) || is_known(task.key);
        if !is_proven && read().is_none_or(|again| again.key != task.key) {
            post.counts.missed(Miss::Moved).add(1);
            is_whole = false;
            continue;
        }
        if is_proven {
            task.sample = Sample::default();
        } else if let Some(left) = room_bytes.checked_sub(task.sample.heap_bytes()) {
            room_bytes = left;
        } else {
            post.counts.missed(Miss::Unread).add(1);
            is_whole = false;
            continue;
        }
        let crowd = crowds.entry(task.key).or_insert(Crowd { task, seen: 0, size: 0.0 });
        (crowd.seen, crowd.size) = (crowd.seen + 1, crowd.size + size);
    }
    (crowds, is_whole)
}

/// At most `most` of `count` places, each with how many it stands for. The oldest tasks are a
/// program's own machinery and the newest its current work, so both ends are taken whole.
fn chosen(count: usize, most: usize, fraction: f64) -> impl Iterator<Item = (usize, f64)> {
    let (head, tail) = if count <= most { (count, 0) } else { (most / 4, most / 4) };
    let drawn = if count <= most { 0 } else { most - head - tail };
    let step = (count - head - tail) as f64 / drawn as f64;
    let middle =
        (0..drawn).map(move |turn| (head + ((turn as f64 + fraction) * step) as usize, step));
    (0..head).chain(count - tail..count).map(|index| (index, 1.0)).chain(middle)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn few_distinct_tasks_stand_for_all(count in 0usize..5000, most in 4usize..300, fraction in 0.0..1.0) {
            let chosen: HashMap<_, _> = chosen(count, most, fraction).collect();
            prop_assert_eq!(chosen.len(), count.min(most));
            prop_assert!(chosen.keys().all(|&index| index < count));
            prop_assert!((chosen.values().sum::<f64>() - count as f64).abs() < 1e-6);
        }
    }
}
