#!/boot/busybox sh
# shellcheck shell=sh
# The guest's first process. When it ends the kernel panics, and that ends QEMU.
set -e
export PATH=/usr/sbin:/usr/bin

/boot/busybox mount -t proc proc /proc
/boot/busybox mount -t sysfs sysfs /sys
/boot/busybox mount -t devtmpfs dev /dev
for module in /boot/modules/*; do /boot/busybox insmod "$module"; done
while read -r tag directory; do
    /boot/busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose \
        "$tag" "$directory"
done </boot/shares

mkdir -m 1777 /tmp /dev/shm
ln -s /proc/self/fd /dev/fd
/boot/busybox hostname -F /etc/hostname
/boot/busybox ip link set lo up
while read -r address _; do
    [ "$address" = 127.0.0.1 ] || /boot/busybox ip address add "$address/32" dev lo
done </etc/hosts

# What systemd would have prepared for slurmd.
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir /sys/fs/cgroup/system.slice
for cgroup in /sys/fs/cgroup /sys/fs/cgroup/system.slice; do
    echo +cpuset +cpu +memory +pids >"$cgroup/cgroup.subtree_control"
done

# QEMU's display adapters become NVIDIA's 3D controllers. With no driver behind them, the device
# files give ENXIO where a device cgroup allows them, and EPERM where it does not.
mount --bind /boot/driver /proc/driver
mknod -m 666 /dev/nvidiactl c 195 255
while read -r address minor; do
    mknod -m 666 "/dev/nvidia$minor" c 195 "$minor"
    for file in vendor class; do
        mount --bind "/boot/pci/$file" "/sys/bus/pci/devices/$address/$file"
    done
done </boot/gpus

# No exec: this shell stays to reap orphans.
python3 -I -S /boot/agent.py /dev/vport*p1
exit 1
