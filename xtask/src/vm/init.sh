#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: sets up a small system, runs /job and powers off.
# The serial ports are the kernel's console, the job's output and the job's exit status.

/bin/busybox mkdir -p /dev /etc /opt /proc /root /sbin /sys /tmp /usr/sbin /var/lib
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin:/opt HOME=/root

mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs -o mode=1777 tmpfs /tmp
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
chmod 755 /
hostname guest
ip link set lo up

cat >/etc/passwd <<EOF
root:x:0:0::/root:/bin/sh
user:x:1000:1000::/tmp:/bin/sh
nobody:x:65534:65534::/tmp:/bin/sh
EOF
cat >/etc/group <<EOF
root:x:0:
user:x:1000:
nogroup:x:65534:
EOF

if [ -e /dev/ttyAMA0 ]; then
    exec 3<>/dev/ttyS0 4<>/dev/ttyS1
else
    exec 3<>/dev/ttyS1 4<>/dev/ttyS2
fi
stty raw -echo <&3
stty raw -echo <&4

cd /tmp || exit
echo '<3>the job begins' >/dev/kmsg
# Through a pipe, so that the job sees no terminal and draws no progress lines.
{
    sh /job </dev/null 2>&1 3>&- 4>&-
    echo $? >&4
    # What the job left running would hold the pipe open.
    printf '\nend of job\n'
} | sed '/^end of job$/{s/.*//;q}' >&3

# Setting a port's modes waits for its output to drain.
stty raw <&3
stty raw <&4
poweroff -f
