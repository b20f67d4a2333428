import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect } from 'node:tls';
import { ownSocket } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import {
  caulkCommand,
  coverFile,
  describeWith,
  run,
  startAgent,
  startSystemd,
  tempDir,
} from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, POLITE, startMachine, startNode } from '../pods/node.js';

const V2 = existsSync('/sys/fs/cgroup/cgroup.controllers');
const config = (fields) => ({
  apiVersion: 'kubelet.config.k8s.io/v1beta1',
  kind: 'KubeletConfiguration',
  ...fields,
});
const cgroup = (controller, ...path) => join('/sys/fs/cgroup', V2 ? '' : controller, ...path);

/** Why the agent does not start from these fields. `caulk doctor` must say the same. */
async function refusalOf(scope, fields) {
  const directory = tempDir(scope);
  writeFileSync(join(directory, 'config.json'), JSON.stringify(config(fields)));
  const flags = ['--config', join(directory, 'config.json'), '--root-dir', directory];
  const [up, doctor] = await Promise.all(
    ['up', 'doctor'].map((command) =>
      run(scope, caulkCommand(), [command, ...flags], { timeoutMs: 30_000 }),
    ),
  );
  expect(up.code).toBe(1);
  const cause = up.stderr.trim().replace('caulk: ', '');
  expect(doctor.stdout).toContain(cause);
  return cause;
}

describeWith(
  ['containerd', 'nats-server', 'systemd', 'systemctl'],
  'a machine with systemd',
  () => {
    test("a pod starts with containerd's own cgroup driver, and gets resolved's upstream servers", async () => {
      await using scope = testScope();
      const machine = await startMachine(scope, { systemdCgroup: true });
      const doctor = async () =>
        (
          await run(scope, caulkCommand(), [
            'doctor',
            '--container-runtime-endpoint',
            machine.containerd.endpoint,
          ])
        ).stdout;
      expect(await doctor()).toContain('has the cgroup driver systemd, and systemd is not running');
      const systemctl = await startSystemd(scope);
      expect(await doctor()).toMatch(/containerd \S+, cgroup driver systemd/);

      coverFile(scope, '/etc/resolv.conf', 'nameserver 127.0.0.53\noptions edns0 trust-ad\n');
      mkdirSync('/run/systemd/resolve', { recursive: true });
      writeFileSync('/run/systemd/resolve/resolv.conf', 'nameserver 192.0.2.53\n');
      const node = await startNode(scope, { machine });
      node.write('web', {
        containers: [container('main', `cp /etc/resolv.conf /shared; ${POLITE}`)],
      });
      await node.ready('web');
      expect(await systemctl('list-units', '--plain', '--no-legend', '*-pod*')).toMatch(
        /kubepods-besteffort-pod\w+\.slice/,
      );
      await expect
        .poll(() => readFileSync(join(node.shared, 'resolv.conf'), 'utf8'))
        .toBe('nameserver 192.0.2.53\n');
      node.remove('web');
      await node.expectClean();
    });
  },
);

describeWith(['nats-server'], "a hardened kubelet's config", () => {
  test('starts the agent, which acts on it', async () => {
    await using scope = testScope();
    const reserved = ['system', 'daemons'].flatMap((name) =>
      ['cpu', 'memory', 'pids'].map((controller) => cgroup(controller, name)),
    );
    for (const directory of new Set(reserved)) {
      mkdirSync(directory);
      scope.defer(() => rmdirSync(directory));
    }
    coverFile(scope, '/proc/swaps', 'Filename Type Size Used Priority\n');
    const agent = await startAgent(scope, {
      kubeletConfig: config({
        protectKernelDefaults: true,
        failSwapOn: true,
        failCgroupV1: V2,
        tlsCurvePreferences: [24],
        imagePullCredentialsVerificationPolicy: 'AlwaysVerify',
        enforceNodeAllocatable: ['pods', 'kube-reserved', 'system-reserved-compressible'],
        kubeReserved: { cpu: '250m', memory: '256Mi', pid: '100' },
        kubeReservedCgroup: '/daemons',
        systemReserved: { cpu: '500m', memory: '512Mi' },
        systemReservedCgroup: '/system',
      }),
    });
    expect(agent.logs()).not.toMatch(/does not act on|there is no setting/);
    expect(existsSync(join(agent.rootDir, 'plugins'))).toBe(true);

    const files = V2
      ? ['cpu.weight', 'memory.max', 'pids.max']
      : ['cpu.shares', 'memory.limit_in_bytes', 'pids.max'];
    const limitsOf = (name) =>
      files.map((file) => readFileSync(cgroup(file.split('.')[0], name, file), 'utf8').trim());
    expect(limitsOf('daemons')).toEqual([V2 ? '10' : '256', String(256 * 2 ** 20), '100']);
    expect(limitsOf('system')).toEqual([
      V2 ? '20' : '512',
      expect.stringMatching(/^(max|\d{19})$/),
      'max',
    ]);

    const handshake = (ecdhCurve) =>
      once(
        ownSocket(
          scope,
          connect({ port: 10250, host: '127.0.0.1', rejectUnauthorized: false, ecdhCurve }),
        ),
        'secureConnect',
      );
    await handshake('P-384');
    await expect(handshake('X25519:P-256')).rejects.toThrow(/handshake failure/);
  });

  test('stops the start on a machine that does not meet it, and changes nothing', async () => {
    await using scope = testScope();
    coverFile(scope, '/proc/sys/kernel/panic', '0\n');
    coverFile(scope, '/proc/swaps', 'Filename Type Size Used Priority\n/swapfile file 1024 0 -2\n');
    expect(await refusalOf(scope, { protectKernelDefaults: true })).toContain(
      '`sysctl -w kernel.panic=10`',
    );
    expect(await refusalOf(scope, { failSwapOn: true })).toContain('swap is on');
    const pinned = { cpuManagerPolicy: 'static', reservedSystemCPUs: '4095' };
    expect(await refusalOf(scope, pinned)).toContain('the machine has the CPUs');
    if (!V2) expect(await refusalOf(scope, { failCgroupV1: true })).toContain('has cgroup v1');
    const enforced = { enforceNodeAllocatable: ['system-reserved'] };
    expect(await refusalOf(scope, enforced)).toContain('set systemReservedCgroup');
    expect(await refusalOf(scope, { ...enforced, systemReservedCgroup: '/absent' })).toContain(
      'there is no cgroup /absent',
    );

    // With no cluster and no such settings, the machine is the user's own business.
    await startAgent(scope);
    expect(readFileSync('/proc/sys/kernel/panic', 'utf8')).toBe('0\n');
  });
});
