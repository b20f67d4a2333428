import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { runOk } from '../lab/process.js';
import { tempDir } from '../lab/temp-dir.js';
import { PROGRAMS_DIR } from '../programs/find.js';
import { GATEWAY_IP, type Guest, GUEST_IP, GUEST_PACKAGES } from './guests.js';

const BUILD_TIMEOUT_MS = 30 * 60_000;
const IMAGES_DIR = join(PROGRAMS_DIR, 'vm');

/** Runs in the guest's tree. Debian's small initrd has no driver for the disk, so it makes its own. */
const FURNISH = `
echo node >/etc/hostname
printf '127.0.0.1 localhost\\n${GUEST_IP} node\\n' >/etc/hosts
: >/etc/resolv.conf
printf '[Match]\\nType=ether\\nDriver=virtio_net\\n[Network]\\nAddress=${GUEST_IP}/24\\nGateway=${GATEWAY_IP}\\n' \\
  >/etc/systemd/network/10-lab.network
systemctl enable systemd-networkd
systemctl disable nats-server nfs-server containerd
systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer fstrim.timer
echo 0123456789abcdef0123456789abcdef >/etc/machine-id

mkdir -p /boot/lab/dev /boot/lab/root
cd /boot/lab
cp /usr/bin/busybox .
kernel=$(ls /usr/lib/modules)
modules=$(modprobe -S "$kernel" --show-depends -a virtio_pci virtio_blk ext4 | sed -n 's/^insmod //p')
printf '#!/busybox sh\\n/busybox mount -t devtmpfs dev /dev\\n' >init
for module in $modules; do
  xz -dc "$module" >"$(basename "$module" .xz)"
  echo "/busybox insmod $(basename "$module" .xz)" >>init
done
printf '/busybox mount -t ext4 /dev/vda /root\\nexec /busybox switch_root /root /sbin/init\\n' >>init
chmod +x init
find . | busybox cpio -o -H newc >/boot/initrd
cp /boot/vmlinuz-* /boot/vmlinuz
`;

/** The directory with a guest's `disk`, `vmlinuz` and `initrd`. Another recipe has another. */
export function imageDirOf({ suite }: Guest): string {
  const recipe = createHash('sha256').update(FURNISH + GUEST_PACKAGES.join());
  return join(IMAGES_DIR, `${suite}-${recipe.digest('hex').slice(0, 8)}`);
}

/** Builds a guest's image from Debian's packages, unless an earlier run has. */
export async function ensureImage(parent: Scope, guest: Guest): Promise<void> {
  if (existsSync(imageDirOf(guest))) return;
  console.error(`Building Debian ${guest.suite} into .programs/vm/`);
  await using scope = parent.child('image', guest.suite);
  mkdirSync(IMAGES_DIR, { recursive: true });
  const work = tempDir(scope, IMAGES_DIR);
  const [root, image] = [join(work, 'root'), join(work, 'image')];
  const step = (command: string, ...args: string[]): Promise<string> =>
    runOk(scope, command, args, { timeoutMs: BUILD_TIMEOUT_MS });
  await step(
    'mmdebstrap',
    '--variant=apt',
    `--include=${GUEST_PACKAGES.join()}`,
    // A caching mirror keeps testing's index past its week. It is still signed, and the guest is offline.
    '--aptopt=Acquire::Check-Valid-Until "false"',
    guest.suite,
    root,
  );
  await step('chroot', root, 'sh', '-ec', FURNISH);
  mkdirSync(image);
  for (const file of ['vmlinuz', 'initrd']) renameSync(join(root, 'boot', file), join(image, file));
  await step('mke2fs', '-q', '-t', 'ext4', '-d', root, join(image, 'disk'), '8G');
  renameSync(image, imageDirOf(guest));
}
