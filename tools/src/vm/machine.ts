import { accessSync, constants, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { retry, type Scope } from '@caulk/scope';
import { requireSandbox } from '../lab/containerd.js';
import { Daemon } from '../lab/daemon.js';
import { run, runOk, type RunResult } from '../lab/process.js';
import { tempDir } from '../lab/temp-dir.js';
import { program } from '../programs/find.js';
import { GATEWAY_IP, type Guest, GUEST_IP } from './guests.js';
import { imageDirOf } from './image.js';

const TAP = 'vm0';
/** Half of a boot. AppArmor stays on: its unit only loads the profiles of Debian's own programs. */
const SLOW_UNITS = ['apparmor', 'ldconfig', 'systemd-journal-catalog-update'];
/** Without KVM, all takes ten to thirty times as long. */
const TIMEOUT_MS = 15 * 60_000;

/** A /dev/kvm without the CPU's help, as some virtual machines have, cannot run Debian's kernel. */
function hasKvm(): boolean {
  try {
    accessSync('/dev/kvm', constants.R_OK | constants.W_OK);
    return /^flags.* (vmx|svm)\b/m.test(readFileSync('/proc/cpuinfo', 'utf8'));
  } catch {
    return false;
  }
}

/** A virtual machine on a link of the sandbox's, with a disk that ends with the scope. */
export class Machine {
  readonly #scope: Scope;
  readonly #qemu: Daemon;
  readonly #ssh: string[];

  constructor(scope: Scope, guest: Guest, directory: string) {
    this.#scope = scope;
    const options = {
      IdentityFile: join(directory, 'key'),
      UserKnownHostsFile: '/dev/null',
      StrictHostKeyChecking: 'no',
      BatchMode: 'yes',
      LogLevel: 'ERROR',
      ConnectTimeout: '90',
      ServerAliveInterval: '30',
      // The quickest under emulation.
      KexAlgorithms: 'curve25519-sha256',
    };
    const flags = Object.entries(options).map(([name, value]) => `-o${name}=${value}`);
    this.#ssh = ['-F', 'none', ...flags, `root@${GUEST_IP}`];
    const key = readFileSync(join(directory, 'key.pub'), 'base64');
    const kernelArgs = [
      'root=/dev/vda rw console=ttyS0 quiet mitigations=off',
      `systemd.set_credential_binary=ssh.authorized_keys.root:${key}`,
      ...SLOW_UNITS.map((unit) => `systemd.mask=${unit}.service`),
    ].join(' ');
    const image = imageDirOf(guest);
    this.#qemu = new Daemon(scope, {
      label: 'qemu',
      command: 'qemu-system-x86_64',
      args: [
        ...(hasKvm() ? '-accel kvm -cpu host' : '-accel tcg,thread=multi -cpu Westmere').split(' '),
        ...['-smp', `${Math.min(availableParallelism(), 4)}`, '-m', '3072'],
        ...['-nodefaults', '-display', 'none', '-serial', 'stdio', '-device', 'virtio-rng-pci'],
        ...['-kernel', join(image, 'vmlinuz'), '-initrd', join(image, 'initrd')],
        ...['-append', kernelArgs],
        // What the guest has written outlives QEMU even so, and what it has only cached does not.
        ...['-drive', `file=${join(directory, 'disk')},format=raw,if=virtio,cache=unsafe`],
        ...['-nic', `tap,ifname=${TAP},script=no,downscript=no,model=virtio-net-pci`],
      ],
      ready: async (started) => {
        await started.waitForOutput(/login:/, TIMEOUT_MS);
        await this.#untilUp();
      },
    });
  }

  /** Runs a script as root. It stops at the first command that fails. */
  try(script: string, timeoutMs = TIMEOUT_MS): Promise<RunResult> {
    const input = `{\n${script}\n} </dev/null`;
    return run(this.#scope, 'ssh', [...this.#ssh, 'bash -e'], { input, timeoutMs });
  }

  /** Like `try`, but resolves to the output, and rejects if the script fails. */
  async sh(script: string, timeoutMs?: number): Promise<string> {
    const { code, stdout, stderr } = await this.try(script, timeoutMs);
    if (code !== 0)
      throw new Error(`the guest failed (${code}) in:\n${script}\n${stdout}${stderr}`);
    return stdout.trimEnd();
  }

  async write(path: string, text: string): Promise<void> {
    const script = `mkdir -p "$(dirname '${path}')" && cat >'${path}'`;
    await runOk(this.#scope, 'ssh', [...this.#ssh, script], { input: text, timeoutMs: TIMEOUT_MS });
  }

  /** Copies files or directories of `from` into the directory `to`. */
  async copy(from: string, names: string[], to: string): Promise<void> {
    const send = 'set -o pipefail; tar -chC "$0" $1 | ssh "${@:2}"';
    const receive = `mkdir -p '${to}' && tar -x --no-same-owner -C '${to}'`;
    const args = ['-c', send, from, names.join(' '), ...this.#ssh, receive];
    await runOk(this.#scope, 'bash', args, { timeoutMs: TIMEOUT_MS });
  }

  /** Resolves once it is up again. */
  async reboot(): Promise<void> {
    const before = await this.sh('cat /proc/sys/kernel/random/boot_id; systemctl reboot');
    await this.#untilUp(before);
  }

  cutPower(): Promise<unknown> {
    return this.#qemu.kill();
  }

  powerOn(): Promise<void> {
    return this.#qemu.start();
  }

  async #untilUp(earlierBoot = ''): Promise<void> {
    await using scope = this.#scope.child('wait for the boot');
    const up = retry(scope, { firstDelayMs: 2_000, maxDelayMs: 5_000 }, () =>
      this.sh(`test "$(cat /proc/sys/kernel/random/boot_id)" != '${earlierBoot}'`),
    );
    await scope.wait(up, TIMEOUT_MS, 'the guest');
  }
}

export async function startMachine(scope: Scope, guest: Guest): Promise<Machine> {
  if (requireSandbox('a virtual machine') === 'host') {
    throw new Error('a virtual machine needs a sandbox with a private network');
  }
  const directory = tempDir(scope);
  const link = `tuntap add ${TAP} mode tap\naddress add ${GATEWAY_IP}/24 dev ${TAP}\nlink set ${TAP} up\n`;
  await runOk(scope, program('ip'), ['-batch', '-'], { input: link });
  await runOk(scope, 'cp', ['--sparse=always', join(imageDirOf(guest), 'disk'), directory]);
  await runOk(scope, 'ssh-keygen', ['-q', '-t', 'ed25519', '-N', '', '-f', join(directory, 'key')]);
  const machine = new Machine(scope, guest, directory);
  await machine.powerOn();
  return machine;
}
