import { expect, test } from 'vitest';
import { main, object, service, workload } from '../app/lab.js';
import { POLITE } from '../pods/node.js';
import { PATIENT } from './pods.js';
import type { World } from './world.js';

export function app(world: World): void {
  test("a Deployment runs with its Secret, and kubectl reads it past the broker's permissions", async () => {
    const { stack } = world;
    const output = async (words) => (await stack.kubectl(...words.split(' '))).stdout;
    const containers = [main(POLITE, { envFrom: [{ secretRef: { name: 'shop' } }] })];
    stack.writeManifest('app', [
      workload('Deployment', 'shop', { containers }),
      object('Secret', 'shop', { stringData: { WORD: 'open' } }),
      service('shop', { clusterIP: 'None' }),
    ]);
    await expect.poll(() => output('exec deploy/shop -- env'), PATIENT).toContain('WORD=open');
    await expect
      .poll(() => output('exec deploy/shop -- cat /etc/hosts'), PATIENT)
      .toContain('shop.default.svc');
    expect(await output('events --for deploy/shop')).toContain('Created pod: shop-');
    stack.removeManifest('app');
    await expect.poll(() => output('get all -l app=shop -o name'), PATIENT).toBe('');
  });
}
