# Process 1 of a lab machine: gives it private runtime directories and cgroups, then idles and reaps orphans.
# Arguments: MOUNT_POINT=CGROUP pairs. Each cgroup becomes the root of its hierarchy here, so whatever Nomad and
# Docker create lands below it, apart from other machines' and easy to remove.
set -eu

mkdir -p /var/lib/cni
for directory in /run /var/lib/cni /etc/docker; do
  if [ -d "$directory" ]; then mount -n -t tmpfs -o mode=755 tmpfs "$directory"; fi
done
mkdir /run/netns

for pair; do
  mkdir -p "/run/staged${pair%%=*}"
  mount -n --bind "${pair#*=}" "/run/staged${pair%%=*}"
done
# A sysfs shows the interfaces of the namespace that mounted it.
umount -n -l /sys
mount -n -t sysfs sysfs /sys
case $1 in /sys/fs/cgroup/*=*) mount -n -t tmpfs tmpfs /sys/fs/cgroup ;; esac
for pair; do
  point=${pair%%=*}
  mkdir -p "$point"
  mount -n --move "/run/staged$point" "$point"
  case $point in *,*) for alias in $(echo "${point##*/}" | tr , ' '); do ln -s "$point" "/sys/fs/cgroup/$alias"; done ;; esac
done

ip link set lo up
echo ready
sleep infinity &
wait
