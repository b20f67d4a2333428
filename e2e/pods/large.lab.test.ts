import { metricsOf, servicesOf } from '@caulk/contracts';
import { testScope } from '@caulk/scope/testing';
import { describeWith, startNats } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, note, sh, startNode } from './node.js';

const PATIENT = { timeout: 60_000, interval: 250 };

const withHook = (name, command) =>
  container(
    name,
    `trap '${note(`${name}-term`)}; exit 0' TERM; ${note(`${name}-up`)}; sleep 9999 & wait`,
    { lifecycle: { preStop: { exec: { command } } } },
  );

describeWith(['containerd', 'nats-server'], 'a pod that is larger than one message', () => {
  test.each([
    { broker: "the agent's own broker", wordBytes: 100_000 },
    { broker: 'a broker with a small limit', wordBytes: 1_000, config: 'max_payload: 2048' },
  ])('is stopped with its hooks, on $broker', async ({ wordBytes, config }) => {
    await using scope = testScope();
    const args = config ? ['--nats', (await startNats(scope, { config })).url] : [];
    const node = await startNode(scope, { args });
    // Past the broker's limit, and within what Linux lets a program take.
    const words = Array(12).fill('x'.repeat(wordBytes));
    const manifest = node.manifest('large', {
      terminationGracePeriodSeconds: 600,
      containers: [
        withHook('main', [...sh(note('main-hooked-$(echo "$@" | wc -c)')), 'hook', ...words]),
        withHook('other', ['false', ...words]),
        // runc would hang on its own error, and the container could never be stopped.
        withHook('nameless', ['x'.repeat(100_000)]),
      ],
    });
    // A manifest may hold more plain text than quoted text.
    node.agent.writeManifest('large', JSON.stringify(manifest).replace(/"(x+)"/g, '$1'));
    await node.up('main', 'other', 'nameless');
    node.agent.removeManifest('large');
    await expect.poll(() => node.events('large', 'pod-terminated'), PATIENT).toHaveLength(1);
    await node.expectClean();

    const bytes = words.join(' ').length + 1;
    expect(node.notes('main')).toEqual(['main-up', `main-hooked-${bytes}`, 'main-term']);
    expect(node.notes('other')).toEqual(['other-up', 'other-term']);
    const failures = await node.events('large', 'pre-stop-failed');
    expect(failures.toSorted((a, b) => a.container.localeCompare(b.container))).toMatchObject([
      { container: 'nameless', message: expect.stringContaining('name is over 4096 bytes') },
      { container: 'other', message: expect.stringMatching(/^\["false".* exited with 1$/) },
    ]);
    for (const service of servicesOf(false)) {
      const { text } = await (await node.bus()).request(metricsOf(service), null);
      expect(text.match(/^caulk_faults_total\S* [1-9].*/gm)).toBeNull();
    }
    expect(node.agent.errors()).toEqual([]);
  });
});
