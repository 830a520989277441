#!/busybox sh
# Process 1 of a virtual machine, until it hands over to systemd. The root is the host's, read-only, with the unpacked
# packages beneath it and the machine's own disk on top.
set -eu
/busybox mkdir -p /bin /dev /proc /host /packages /disk /new
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
for module in /modules/*; do insmod "$module"; done

for share in host packages; do mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 $share /$share; done
mount -t ext4 -o noinit_itable /dev/vda /disk
mkdir -p /disk/root /disk/work
mount -t overlay -o lowerdir=/host:/packages,upperdir=/disk/root,workdir=/disk/work root /new

if [ ! -d /new/lab ]; then
  cd /new
  # None of the host's services, mounts or firewall settings, and nothing that makes systemd see a container.
  rm -rf .dockerenv etc/fstab etc/systemd/system etc/docker etc/ufw/ufw.conf etc/resolv.conf \
    usr/lib/systemd/system-generators usr/lib/systemd/system/*.target.wants
  mkdir -p lab/disk etc/systemd/system etc/docker
  cp -P /node /guest.mjs lab
  echo 0123456789abcdef0123456789abcdef > etc/machine-id
  cat > etc/systemd/system/lab.service <<UNIT
[Unit]
Wants=dbus.socket systemd-journald.socket systemd-journald-dev-log.socket
After=dbus.socket
[Service]
ExecStart=/lab/node /lab/guest.mjs
StandardOutput=tty
TasksMax=infinity
LimitNOFILE=524288
TimeoutStopSec=20
OOMPolicy=continue
UNIT
  mkdir etc/systemd/system/multi-user.target.wants
  ln -s ../lab.service etc/systemd/system/multi-user.target.wants
  # What the packages' own scripts would do. Neither firewall starts until a test asks for it.
  cp usr/share/ufw/ufw.conf usr/share/ufw/iptables/*.rules etc/ufw
  ln -sf org.fedoraproject.FirewallD1.server.policy.choice usr/share/polkit-1/actions/org.fedoraproject.FirewallD1.policy
  grep -q ^polkitd: etc/passwd || echo polkitd:x:991:65534::/:/bin/false >> etc/passwd
  grep -q ^messagebus: etc/passwd || echo messagebus:x:990:65534::/:/bin/false >> etc/passwd
  sync
fi
mount --move /disk /new/lab/disk
exec switch_root /new /lib/systemd/systemd --unit=multi-user.target
