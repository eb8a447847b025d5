"""openers.py FILE...: prints `PROGRAM FILE` each time that a process opens one of the files."""

import ctypes
import os
import struct
import sys

FAN_MARK_ADD, FAN_OPEN, AT_FDCWD = 1, 0x20, -100
libc = ctypes.CDLL(None)
events = libc.fanotify_init(0, os.O_RDONLY)
for path in sys.argv[1:]:
    mask = ctypes.c_uint64(FAN_OPEN)
    if libc.fanotify_mark(events, FAN_MARK_ADD, mask, AT_FDCWD, path.encode()) != 0:
        sys.exit(f"cannot watch {path}")
names = {os.stat(path).st_ino: path for path in sys.argv[1:]}
print("ready", flush=True)
while True:
    for file, pid in struct.iter_unpack("16xii", os.read(events, 24 * 100)):
        try:
            program = os.readlink(f"/proc/{pid}/exe")
        except OSError:
            program = "ended"
        print(program, names[os.fstat(file).st_ino], flush=True)
        os.close(file)
