//! A file is known by its identity, opened once, and let go when nothing runs it.

use std::sync::Arc;
use std::time::Duration;

use host::Whereabouts;
use host::fake::Fake;
use model::{Backing, SECOND_NS};

use super::rig::*;
use crate::binary::{Binaries, Binary};

const LINGER_SECONDS: u64 = 5;

fn registry(host: &'static Fake) -> Binaries {
    Binaries::new(host, Duration::from_secs(LINGER_SECONDS))
}

fn map(binaries: &mut Binaries, inode: u64) -> Arc<Binary> {
    let Backing::File(file) = region(inode).backing else { unreachable!() };
    binaries.mapped(Whereabouts {
        file,
        range: Default::default(),
        tid: PID,
        relatives: [0; 3],
        mapped_unix_ns: 0,
        symfs: None,
    })
}

#[test]
fn open_file_is_searched_for_once_and_shared() {
    let rig = Rig::new(None);
    let mut binaries = registry(rig.host);
    let [first, again, other] = [1, 1, 2].map(|inode| map(&mut binaries, inode));
    assert_eq!(first.id, again.id);
    assert_ne!(first.id, other.id);
    assert_eq!(rig.host.world().file_searches, 2);
}

#[test]
fn file_that_is_rewritten_in_place_is_another_and_lends_no_bytes() {
    let rig = Rig::new(None);
    let mut binaries = registry(rig.host);
    let old = map(&mut binaries, 1);
    std::fs::write(rig.folder.path().join("1"), "another build").unwrap();
    let new = map(&mut binaries, 1);
    assert_eq!(new.contents().unwrap().bytes(), b"another build");
    assert!(old.contents().is_none());
}

#[test]
fn only_what_nothing_maps_is_closed_and_it_keeps_its_identity() {
    let rig = Rig::new(None);
    let mut binaries = registry(rig.host);
    let (held, left) = (map(&mut binaries, 1), map(&mut binaries, 2).id);
    for (seconds, open) in [(LINGER_SECONDS - 1, 2), (LINGER_SECONDS + 1, 1)] {
        rig.host.world().now_ns = START_NS + seconds * SECOND_NS;
        assert_eq!(binaries.sweep(), open);
    }
    assert!(held.is_open());
    assert_eq!(map(&mut binaries, 2).id, left);
}
