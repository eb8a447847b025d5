//! Virtual threads whose older frames are on the heap.

use super::*;
use crate::support::record::HERTZ;

/// arm64 is emulated. At the usual rate we read too late there to name a new method under Shenandoah.
const SLOWNESS: u32 = if cfg!(target_arch = "aarch64") { 5 } else { 1 };

/// Whether it has the carrier's frames, and then every frame of one task down to `leaf`.
fn is_whole(stack: &Stack, leaf: &str) -> bool {
    let names = Vec::from_iter(stack.user.iter().map(|frame| frame.split("_[").next().unwrap()));
    let Some(task) = names.iter().position(|&name| name == "example.Virtual$Task.run") else {
        return false;
    };
    let (carrier, own) = names.split_at(task);
    let own = Vec::from_iter(own[1..].iter().map_while(|it| it.strip_prefix("example.Virtual.")));
    let is_chain = |name, depth| own == [vec![name; depth], vec![leaf]].concat();
    let order = ["ForkJoinWorkerThread.run", "Continuation.run", "Continuation.enter"];
    let places = order.map(|end| carrier.iter().position(|name| name.ends_with(end)));
    !stack.truncated
        && places[0].is_some()
        && places.is_sorted()
        && (is_chain("pink", 120) || is_chain("blue", 7))
}

#[test]
fn every_frame_is_there_in_each_tier_and_under_each_collector() {
    for jdk in since(21) {
        let compiled = "-Dwarmup=3000 dontinline,example.*::*";
        let mut cases = vec![
            INTERPRETER.to_owned(),
            format!("{compiled} exclude,*::blue -XX:-UseCompressedOops"),
        ];
        cases.extend(jdk.collectors().iter().map(|collector| format!("{compiled} {collector}")));
        for options in cases {
            let java = jdk.start("Virtual", &format!("{options} -Xmx32m"));
            let work = |profiler: &Process| {
                // BPF looks for chunks only once a sample has shown that there are any.
                profiler.await_output("stderr", "keep on the heap are read");
                java.send_newline();
                java.await_cpu_time(Duration::from_millis(500) * SLOWNESS);
            };
            let frequency = (HERTZ as u32 / SLOWNESS).to_string();
            let profile = record_while(&java, &["-v", "-F", &frequency], work).profile;
            let burning = profile.only(|it| it.user.iter().any(|it| it.contains("Virtual.burn")));
            let whole = burning.count(|stack| is_whole(stack, "burn"));
            println!("  {whole} of {} samples are exact", burning.total());
            // These free classes all the time, so a late sample has no names. ZGC also leaves
            // references to a chunk that it has moved.
            let least = if is_concurrent(&options) { 75.0 } else { EXACT };
            burning.assert_share(least, |stack| is_whole(stack, "burn"));
            assert_eq!(
                whole,
                burning.count(|stack| !stack.truncated && !stack.has("[unknown]")),
                "{burning}"
            );
            for name in ["pink", "blue"] {
                burning.assert_share(20.0, |it| it.user.iter().any(|frame| frame.contains(name)));
            }
        }
    }
}

#[test]
fn one_that_holds_its_carrier_while_it_waits_has_every_frame() {
    for jdk in since(21) {
        let java = jdk.spawn("Virtual", &format!("{INTERPRETER} -Dblocks=true"));
        let options = ["-e", "wall", "-d", "1s", "-p", &java.pid()];
        let waiting = record(&options).profile.only(|stack| stack.has("example.Virtual.block"));
        waiting.assert_share(EXACT, |stack| is_whole(stack, "block"));
    }
}
