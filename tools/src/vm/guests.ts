/** A Debian suite, by the runtime that it has. */
export interface Guest {
  name: string;
  suite: string;
  /** How the version of its containerd begins. */
  containerd: string;
}

export const GUESTS: readonly Guest[] = [
  { name: 'containerd-1', suite: 'trixie', containerd: '1.7.' },
  { name: 'containerd-2', suite: 'forky', containerd: '2.' },
];

export const GUEST_PACKAGES = `systemd-sysv udev dbus kmod linux-image-cloud-amd64 tiny-initramfs
  openssh-server containerd runc containernetworking-plugins nats-server nodejs busybox-static
  iproute2 iptables procps curl apparmor nfs-kernel-server e2fsprogs mount xz-utils`.split(/\s+/);

export const GUEST_IP = '10.202.0.2';
export const GATEWAY_IP = '10.202.0.1';
