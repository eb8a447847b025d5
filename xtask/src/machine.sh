#!/bin/sh
# machine.sh FOLDER KUBELET: makes a Debian machine for QEMU, with systemd and containerd, and the
# files of an image with Python and Java. The tests give it scripts on its port 22.
set -eu
folder=$1
root=$folder/root
rm -rf "$root"

debian() {
    mmdebstrap --quiet --skip=check/empty --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        "$@" http://deb.debian.org/debian
}
packages=ca-certificates,containerd,containernetworking-plugins,curl,iproute2,kmod,passwd,procps,python3
debian --variant=minbase --include="$packages,linux-image-cloud-amd64,systemd-sysv,udev" trixie "$root"
rm -rf "$folder/runtimes"
debian --variant=extract --include=openjdk-21-jre-headless,python3 trixie "$folder/runtimes"

put() {
    mkdir -p "$(dirname "$root/$1")"
    cat >"$root/$1"
}
install -m 755 "$2" "$root/usr/bin/kubelet"
echo node-1 | put etc/hostname
echo 'nameserver 10.0.2.3' | put etc/resolv.conf
echo '/dev/vdb /opt ext4 ro 0 0' | put etc/fstab
put etc/systemd/system/address.service <<EOF
[Unit]
DefaultDependencies=no
Requires=sys-subsystem-net-devices-eth0.device
After=sys-subsystem-net-devices-eth0.device
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=ip address add 10.0.2.15/16 dev eth0
ExecStart=ip link set eth0 up
ExecStart=ip route add default via 10.0.2.2
EOF
put etc/systemd/system/scripts.socket <<EOF
[Unit]
Requires=address.service
After=address.service
[Socket]
ListenStream=10.0.2.15:22
Accept=yes
[Install]
WantedBy=sockets.target
EOF
put etc/systemd/system/scripts@.service <<'EOF'
[Service]
ExecStart=bash -c 'bash -ec "$$(cat)" </dev/null; printf "\nstatus %%s" $$?'
StandardInput=socket
KillMode=process
EOF
systemctl --quiet --root="$root" enable scripts.socket
systemctl --quiet --root="$root" disable containerd.service apt-daily.timer apt-daily-upgrade.timer

cp "$root"/boot/vmlinuz-* "$folder/vmlinuz"
cp "$root"/boot/initrd.img-* "$folder/initrd"
mke2fs -q -F -t ext4 -d "$root" "$folder/disk.new" 12G
rm -rf "$root"
mv "$folder/disk.new" "$folder/disk"
