//! A recording unwinds on any host, whichever processor it was made on.

use crate::support::host::pilotlight;
use crate::support::process::run;
use crate::support::scratch::Scratch;
use crate::support::workload::build_in;

#[test]
fn arm64_snapshot_unwinds_here_with_and_without_signed_return_addresses() {
    for protection in ["none", "pac-ret"] {
        let files = Scratch::new();
        let script = format!(
            "aarch64-linux-gnu-gcc-$(gcc -dumpversion) -O2 -fomit-frame-pointer -ffreestanding \
             -nostdlib -static -mbranch-protection={protection} $SOURCES/arm64_snapshot.c -o app \
             && qemu-aarch64 -cpu max \"$PWD/app\" > perf.data"
        );
        build_in(files.folder(), &script);
        let output = run(pilotlight().args(["convert", &files.path("perf.data"), "-o", "-"]));
        output.assert_status(0);
        assert_eq!(
            output.stdout, "[unnamed];_start;begin;outer;middle;inner 1000000\n",
            "{protection}: {}",
            output.stderr
        );
    }
}
