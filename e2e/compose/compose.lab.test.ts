import { readdirSync, writeFileSync } from 'node:fs';
import { testScope } from '@caulk/scope/testing';
import { DOCKER_PROGRAMS } from '@caulk/tools/docker';
import {
  describeWith,
  isFullRun,
  labKubeletConfig,
  mountsUnder,
  NODE_IP,
  shimProcesses,
} from '@caulk/tools/lab';
import { afterAll, beforeAll, beforeEach, expect, test, vi } from 'vitest';
import { checkAgainstDocs, checkValues, differences } from '../parity/compare.js';
import { excusesAt } from '../parity/excuses.js';
import { MANIFESTS, PARITY_CONFIG, writeHostFiles } from '../parity/manifests.js';
import { listPods } from '../parity/node-api.js';
import { type Observations, observe } from '../parity/observe.js';
import { observeKubelet, saveManifests } from '../parity/reference.js';
import { app } from './app.js';
import { cluster } from './cluster.js';
import { containers } from './containers.js';
import { faults } from './faults.js';
import { fiveFaults } from './five-faults.js';
import { leaks } from './leaks.js';
import { bundlePlugin, startPluginContainer } from './plugins.js';
import { PATIENT } from './pods.js';
import { prepareStack, ROOT_DIR } from './stack.js';
import type { World } from './world.js';

const SLOW_MS = 1_200_000;
vi.setConfig({ testTimeout: 300_000, hookTimeout: 300_000 });

// One file, and so one sandbox, because building the images takes longer than any test.
describeWith(
  ['containerd', 'nats-server', 'kubectl', 'kubelet', ...DOCKER_PROGRAMS],
  'compose.yaml',
  () => {
    const suite = testScope();
    const world = {} as World;
    let underKubelet: Observations;

    const keepLogs = async () => console.error(`The logs are in ${await world.stack.keepLogs()}`);

    async function bringUp(): Promise<void> {
      const { stack } = world;
      const [kubelet] = await Promise.all([
        isFullRun()
          ? observeKubelet(suite, stack.containerd, stack.runtime, stack.manifestDir)
          : undefined,
        stack.build(),
        bundlePlugin(suite),
      ]);
      underKubelet = kubelet?.observations;
      readdirSync(stack.manifestDir).forEach(stack.removeManifest);
      writeHostFiles(ROOT_DIR);
      writeFileSync(
        stack.configFile,
        kubelet?.configText ?? JSON.stringify(labKubeletConfig(PARITY_CONFIG)),
      );
      await stack.up();
      world.registering = await startPluginContainer(suite, stack, 'device-plugins');
      world.found = await startPluginContainer(suite, stack, 'plugins_registry');
    }

    beforeAll(async () => {
      world.stack = await prepareStack(suite);
      await bringUp().catch(async (error) => {
        await keepLogs();
        throw error;
      });
    }, SLOW_MS);
    beforeEach(({ onTestFailed }) => onTestFailed(keepLogs));
    afterAll(() => suite.close());

    // e2e/parity has the same comparison, with the services in one process.
    if (isFullRun())
      test(
        'the parity pods differ from the kubelet only as the docs say',
        { timeout: SLOW_MS },
        async () => {
          await using scope = testScope();
          const { stack } = world;
          saveManifests(stack.manifestDir);
          const underCompose = await observe(scope, { runtime: stack.runtime, listPods }).finally(
            () => [...MANIFESTS.keys()].forEach(stack.removeManifest),
          );
          await expect.poll(listPods, PATIENT).toEqual([]);
          await expect
            .poll(() => stack.runtime.call('listPodSandbox', { filter: undefined }), PATIENT)
            .toEqual({ items: [] });

          expect(checkValues(underKubelet, underCompose, excusesAt(NODE_IP))).toEqual({
            unexcused: [],
            wrong: [],
            noLongerDiffers: [],
          });
          const found = differences(underKubelet, underCompose);
          expect(checkAgainstDocs(found)).toEqual({ undocumented: [], notFound: [] });
        },
      );

    containers(world);
    fiveFaults(world);
    faults(world);
    leaks(world);
    app(world);
    cluster(world);

    test('down leaves no container, volume, process, mount or pod directory', async () => {
      const { stack } = world;
      await expect.poll(() => readdirSync(`${ROOT_DIR}/pods`), PATIENT).toEqual([]);
      await stack.docker('rm', '--force', 'device-plugins', 'plugins_registry');
      await stack.down();

      expect(await stack.docker('ps', '--all', '--quiet')).toBe('');
      expect(await stack.docker('volume', 'ls', '--quiet')).toBe('');
      await expect.poll(() => shimProcesses(stack.containerd.socket)).toEqual([]);
      expect(mountsUnder(ROOT_DIR)).toEqual([ROOT_DIR]);
    });
  },
);
