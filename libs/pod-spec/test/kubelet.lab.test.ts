import { testScope } from '@caulk/scope/testing';
import {
  describeWith,
  runOk,
  program,
  startContainerd,
  startKubelet,
  tempDir,
} from '@caulk/tools/lab';
import { writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { decodePod, podFromManifest } from '../src/index.js';
import { INVALID, manifest, VALID } from './cases.js';

describeWith(['containerd', 'kubelet'], 'the real kubelet', () => {
  test('takes and refuses the same manifests, and fills in the same defaults', async () => {
    await using scope = testScope();
    const manifestDir = tempDir(scope);
    const valid = VALID.map((parts, index) => manifest({ name: `valid-${index}`, ...parts }));
    const invalid = INVALID.map(([, parts], index) =>
      manifest({ name: `invalid-${index}`, ...parts }),
    );
    for (const [index, text] of [...invalid, ...valid].entries())
      writeFileSync(`${manifestDir}/${index}.yaml`, text);
    const containerd = await startContainerd(scope);
    const gates = ['ContainerRestartRules', 'ContainerStopSignals', 'EnvFiles', 'HostnameOverride'];
    const featureGates = Object.fromEntries(gates.map((gate) => [gate, true]));
    await startKubelet(scope, {
      containerd,
      manifestDir,
      config: { readOnlyPort: 10255, featureGates },
    });

    const list = async () => {
      const url = 'http://127.0.0.1:10255/pods';
      return (
        JSON.parse(await runOk(scope, program('busybox'), ['wget', '-Y', 'off', '-qO-', url]))
          .items ?? []
      );
    };
    await expect
      .poll(async () => (await list()).length, { interval: 200 })
      .toBeGreaterThanOrEqual(valid.length);
    const theirs = (await list()).map((pod) =>
      decodePod({ ...pod, apiVersion: 'v1', kind: 'Pod' }),
    );

    expect(theirs.flatMap(({ findings }) => findings)).toEqual([]);
    const byName = (pods) =>
      Object.fromEntries(pods.map(({ metadata, spec }) => [metadata.name, spec]));
    expect(byName(valid.map((text) => podFromManifest(text)))).toEqual(
      byName(theirs.map(({ pod }) => pod)),
    );
  });
});
