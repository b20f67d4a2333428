import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { describeWith, isFullRun, runOk, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, note, POLITE, startNode } from './node.js';

const PATIENT = { timeout: 120_000, interval: 250 };
const LIMITED = { resources: { limits: { 'ephemeral-storage': '20Mi' } } };
const write = (mib) => `dd if=/dev/zero bs=1M count=${mib}`;

/** It notes what it finds in its volume as it starts. */
function podWith(node, name, script, more = {}, emptyDir = {}) {
  const volumeMounts = ['shared', 'data'].map((volume) => ({
    name: volume,
    mountPath: `/${volume}`,
  }));
  node.write(name, {
    containers: [
      container('main', `${note(`${name}-found-$(ls /data | wc -l)`)}; ${script}; ${POLITE}`, {
        volumeMounts,
        ...more,
      }),
    ],
    volumes: [
      { name: 'shared', hostPath: { path: node.shared } },
      { name: 'data', emptyDir },
    ],
  });
}

const evictionOf = async (node, name) =>
  (await node.events(name, 'pod-warning')).find(({ reason }) => reason === 'Evicted')?.message;

describeWith(['containerd', 'nats-server'], "a static pod's storage limit", () => {
  test('counts volumes, its layer, logs and deleted files, and the pod starts again clean after a back-off', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const POD = 'Pod ephemeral local storage usage exceeds the total limit of containers 20Mi. ';
    const VOLUME = 'Usage of EmptyDir volume "data" exceeds the limit "20Mi". ';
    const deleted = (path) => `exec 3>${path}; rm ${path}; ${write(60)} >&3`;
    podWith(node, 'volume', `${write(60)} >/data/file`, {}, { sizeLimit: '20Mi' });
    podWith(node, 'deleted', deleted('/data/file'), {}, { sizeLimit: '20Mi' });
    podWith(node, 'layer', `${write(60)} >/file`, LIMITED);
    podWith(node, 'deleted-layer', deleted('/file'), LIMITED);
    podWith(node, 'logs', 'yes | head -n 50000', {
      resources: { limits: { 'ephemeral-storage': '1Mi' } },
    });
    // Neither a hole in a file, nor memory, nor the image is the pod's storage.
    podWith(
      node,
      'within',
      `${write(15)} >/data/file; truncate -s 1G /data/sparse; ${deleted('/dev/shm/file')}`,
      LIMITED,
    );
    await node.ready('within');
    const kept = await node.containerId('within');

    const expected = {
      volume: VOLUME,
      deleted: VOLUME,
      layer: POD,
      'deleted-layer': POD,
      logs: POD.replace('20Mi', '1Mi'),
    };
    for (const [name, message] of Object.entries(expected))
      await expect.poll(() => evictionOf(node, name), { ...PATIENT, message: name }).toBe(message);
    await expect
      .poll(() => node.notes('volume-found'), PATIENT)
      .toSatisfy((notes) => notes.length >= 2);

    expect(node.notes('volume-found').slice(0, 2)).toEqual(['volume-found-0', 'volume-found-0']);
    const [first, second] = node.times('volume-found-0');
    expect(second - first).toBeGreaterThan(10);
    expect((await node.events('volume', 'pod-terminated'))[0]).toMatchObject({
      reason: 'Evicted',
      phase: 'Failed',
    });
    expect(await node.containerId('within')).toBe(kept);
    for (const name of [...Object.keys(expected), 'within']) node.remove(name);
    await node.expectClean();
  });

  test.runIf(isFullRun())(
    'holds for a volume of a million files, which stalls nothing',
    { timeout: 900_000 },
    async () => {
      await using scope = testScope();
      const rootDir = join(tempDir(scope), 'root');
      const node = await startNode(scope, { rootDir });
      podWith(node, 'crowd', 'true', {}, { sizeLimit: '1Gi' });
      await node.ready('crowd');
      const [uid] = readdirSync(join(rootDir, 'pods'));
      const volume = join(rootDir, 'pods', uid, 'volumes/kubernetes.io~empty-dir/data');
      const sh = (script) =>
        runOk(scope, 'sh', ['-c', script], { cwd: volume, timeoutMs: 600_000 });
      await sh('for d in $(seq 1000); do mkdir $d; seq -f $d/%g 1000 | xargs touch; done');

      let slowestMs = 0;
      await sh('fallocate -l 1100M big');
      await expect
        .poll(
          async () => {
            const askedAt = performance.now();
            const { phase } = await node.status('crowd');
            slowestMs = Math.max(slowestMs, performance.now() - askedAt);
            return phase;
          },
          { ...PATIENT, interval: 10 },
        )
        .toBe('Failed');

      console.info(`the slowest answer of the agent took ${slowestMs.toFixed(0)} ms`);
      expect(slowestMs).toBeLessThan(250);
      node.remove('crowd');
      await node.expectClean();
    },
  );
});
