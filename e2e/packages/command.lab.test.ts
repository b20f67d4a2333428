import { cpSync, existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import {
  BUSYBOX_IMAGE,
  describeWith,
  isFullRun,
  manifestsIn,
  REPOSITORY,
  runOk,
  spawnOwned,
  startContainerd,
  startNpmMirror,
  tempDir,
} from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { npm } from './npm.js';

const SLOW = { timeout: 900_000 };

/** A repository with the checkout's files as they are now, committed or not. */
async function repositoryOfCheckout(scope: Scope): Promise<string> {
  const copy = tempDir(scope);
  const git = (cwd: string, ...args: string[]) => runOk(scope, 'git', args, { cwd });
  const listed = await git(REPOSITORY, 'ls-files', '-z', '-co', '--exclude-standard');
  for (const file of listed.split('\0')) {
    if (file && existsSync(join(REPOSITORY, file)))
      cpSync(join(REPOSITORY, file), join(copy, file));
  }
  await git(copy, 'init');
  await git(copy, 'add', '--all');
  const settings = ['user.name=test', 'user.email=test@example.com', 'commit.gpgSign=false'];
  await git(copy, ...settings.flatMap((each) => ['-c', each]), 'commit', '-q', '-m', 'Checkout');
  return copy;
}

async function installAndRunPod(scope: Scope, spec: string, ...flags: string[]): Promise<void> {
  const prefix = tempDir(scope);
  await npm(scope, prefix, 'install', '--global', '--prefix', prefix, ...flags, spec);
  const caulk = join(prefix, 'bin/caulk');
  const installed = join(prefix, 'lib/node_modules/caulk');
  expect(readdirSync(installed)).toEqual(expect.arrayContaining(['LICENSE', 'deploy', 'dist']));
  expect(readdirSync(installed)).not.toContain('node_modules');

  const { endpoint } = await startContainerd(scope);
  const [rootDir, shared] = [tempDir(scope), tempDir(scope)];
  const { manifestDir, writeManifest } = manifestsIn(join(prefix, 'manifests'));
  const env = { CAULK_ROOT_DIR: rootDir };
  const args = ['up', '--pod-manifest-path', manifestDir, '--container-runtime-endpoint', endpoint];
  const agent = spawnOwned(scope, caulk, args, { env, cwd: prefix, label: 'caulk up' });
  await agent.waitForOutput('agent is ready');
  const container = {
    name: 'main',
    image: BUSYBOX_IMAGE,
    command: ['sh', '-c', 'echo hello >/shared/greeting; exec sleep 600'],
    volumeMounts: [{ name: 'shared', mountPath: '/shared' }],
  };
  writeManifest('greeter', {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name: 'greeter' },
    spec: { containers: [container], volumes: [{ name: 'shared', hostPath: { path: shared } }] },
  });

  const patient = { timeout: 60_000, interval: 200 };
  await expect.poll(() => readFileSync(join(shared, 'greeting'), 'utf8'), patient).toBe('hello\n');
  await expect
    .poll(() => runOk(scope, caulk, ['status'], { env }), patient)
    .toMatch(/greeter.*Running/);
  expect(await agent.stop()).toEqual({ code: 0, signal: null });
}

describeWith(['containerd', 'nats-server'], 'the caulk command, outside the checkout', () => {
  test('installs from npm pack, and runs a pod', SLOW, async () => {
    await using scope = testScope();
    const directory = tempDir(scope);
    await npm(scope, REPOSITORY, 'pack', '--pack-destination', directory);
    await installAndRunPod(scope, join(directory, readdirSync(directory)[0]));
  });

  // It builds the same package again, from nothing.
  if (!isFullRun()) return;
  test('installs from a git URL, and runs a pod', SLOW, async () => {
    await using scope = testScope();
    const [registry, repository] = [await startNpmMirror(scope), await repositoryOfCheckout(scope)];
    const flags = ['--registry', registry, '--cache', tempDir(scope)];
    await installAndRunPod(scope, `git+file://${repository}`, ...flags);
  });
});
