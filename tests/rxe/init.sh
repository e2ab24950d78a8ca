#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: mounts the host's files, runs the job, and leaves its status.
/bin/busybox --install -s /bin
while read -r module; do insmod "/modules/$module"; done </modules/order

# share TAG DIRECTORY OPTIONS
share() {
    mkdir -p "$2"
    mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

share root /host ro,cache=loose
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
ln -s /proc/self/fd /host/dev/fd
for directory in dev/shm run tmp; do
    mkdir -p "/host/$directory"
    mount -t tmpfs tmp "/host/$directory"
done
share cwd "/host$(cat /workplace)" "rw,cache=$(cat /cache)"
share status /status rw

# On a loaded host the kernel may misjudge the TSC's rate several times over, and then does not
# refine it. Its clock would race, and every time limit with it.
dmesg | grep -q 'Refined TSC' ||
    echo hpet >/host/sys/devices/system/clocksource/clocksource0/current_clocksource

cp /job /host/run/job
{
    chroot /host /bin/bash /run/job </host/dev/null 2>&1
    echo $? >/code
} | cat
dmesg >/status/kernel.log
cp /code /status/code
sync
echo 0 >/host/proc/sys/kernel/printk
poweroff -f
