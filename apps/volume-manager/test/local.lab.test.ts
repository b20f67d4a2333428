import { execFileSync } from 'node:child_process';
import { readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import { addDisk } from '@caulk/tools/csi';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { localBlockMounter, localMounter } from '../src/local/index.js';
import { nfsMounter } from '../src/nfs.js';

/** A volume whose claim waits for the node. `run` may stand in for the program that grows it. */
async function volumeOf(scope, mounterOf, source, { grow = undefined, config = {} } = {}) {
  const root = tempDir(scope);
  const [steps, warnings] = [[], []];
  const run = (owner, program, args, timeoutMs) =>
    grow && program === 'resize2fs'
      ? grow(args)
      : realEnv.programs.run(owner, program, args, timeoutMs);
  const context = {
    env: { ...realEnv, programs: { run } },
    service: {
      stateDir: root,
      config: { hostRoot: '/', ...config },
      bus: { request: async (_, { resize }) => steps.push(resize.step), publish: () => undefined },
    },
    layout: {
      podVolume: () => join(root, 'pod/pv'),
      localMounts: join(root, 'mounts'),
      localDevices: join(root, 'devices'),
    },
    stagings: { inTurn: (_attempt, _key, work) => work(), stage: (_stage, work) => work() },
    isShared: () => false,
  };
  const wish = {
    name: 'data',
    pod: { uid: 'uid' },
    claim: { capacity: '16Mi', resizeStatus: 'NodeResizePending' },
    volume: { name: 'pv', capacity: '64Mi', accessModes: [], mountOptions: [], source },
  };
  const attempt = {
    scope,
    settling: scope,
    wish,
    awaiting: () => undefined,
    warn: (_, text) => warnings.push(text),
  };
  const mounter = mounterOf(context, { uid: 'uid', volume: 'pv' });
  await mounter.setUp(attempt);
  const unstage = () =>
    execFileSync('sh', ['-c', 'umount "$0" || true', join(root, 'mounts/pv')], { stdio: 'ignore' });
  return {
    steps,
    warnings,
    path: mounter.path,
    sync: () => mounter.sync(attempt),
    [Symbol.asyncDispose]: () => mounter.tearDown(scope).finally(unstage),
  };
}

async function grownDisk(scope, fsType = 'ext4') {
  const { device, file } = await addDisk(scope);
  execFileSync(`mkfs.${fsType}`, ['-q', device]);
  truncateSync(file, 64 << 20);
  execFileSync('losetup', ['--set-capacity', device]);
  return { kind: 'local', path: device, fsType };
}

// Growing a mounted ext4 takes CAP_SYS_RESOURCE, which the sandbox may lack, so e2e/vm does that.
test('a file system that fails to grow is mounted all the same, and grows at a later sync, once', async () => {
  await using scope = testScope();
  const source = await grownDisk(scope);
  const calls = [];
  const grow = async (args) => {
    if (calls.push(args) === 1) throw new Error('no room');
  };
  await using volume = await volumeOf(scope, localMounter, source, { grow });
  expect(volume.warnings).toEqual(['it is not expanded yet: no room']);
  await volume.sync();
  await volume.sync();
  expect(volume.steps).toEqual(['begun', 'failed', 'begun', 'finished']);
  expect(calls).toEqual([[source.path], [source.path]]);
});

test('a raw device has nothing to grow, and its claim is finished', async () => {
  await using scope = testScope();
  await using volume = await volumeOf(scope, localBlockMounter, await grownDisk(scope));
  expect(volume.steps).toEqual(['finished']);
});

test("an NFS volume goes through the node's mounter, if it has one", async () => {
  await using scope = testScope();
  const directory = tempDir(scope);
  const mounterPath = join(directory, 'mounter');
  writeFileSync(mounterPath, '#!/bin/sh\necho "$*" > "$0.called"\n', { mode: 0o755 });
  const source = { kind: 'nfs', server: '127.0.0.1', path: '/export' };
  await using volume = await volumeOf(scope, nfsMounter, source, { config: { mounterPath } });
  expect(readFileSync(`${mounterPath}.called`, 'utf8')).toBe(
    `mount -t nfs 127.0.0.1:/export ${volume.path}\n`,
  );
});
