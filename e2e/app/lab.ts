import { BUSYBOX_IMAGE, runOk } from '@caulk/tools/lab';
import { expect } from 'vitest';
import { POLITE, sh, startNode } from '../pods/node.js';

export const NEEDS = [
  ...['containerd', 'nats-server', 'kubectl'],
  ...['iptables', 'iptables-restore', 'iptables-save'],
];
export const eventually = (read) => expect.poll(read, { timeout: 60_000, interval: 200 });

export const object = (kind, name, rest, apiVersion = 'v1') => ({
  apiVersion,
  kind,
  metadata: { name },
  ...rest,
});
export const main = (script = POLITE, more = {}) => ({
  name: 'main',
  image: BUSYBOX_IMAGE,
  command: sh(script),
  ...more,
});

export function workload(kind, name, pod = {}, spec = {}) {
  const template = { metadata: { labels: { app: name } }, spec: { containers: [main()], ...pod } };
  return object(
    kind,
    name,
    { spec: { selector: { matchLabels: { app: name } }, template, ...spec } },
    'apps/v1',
  );
}

export function job(name, script, spec = {}, pod = {}) {
  const template = { spec: { restartPolicy: 'Never', containers: [main(script)], ...pod } };
  return object('Job', name, { spec: { template, ...spec } }, 'batch/v1');
}

export const service = (name, spec = {}) =>
  object('Service', name, {
    spec: { selector: { app: name }, ports: [{ port: 80, targetPort: 8080 }], ...spec },
  });

/** A node with no cluster, and the ways in which an operator looks at it. */
export async function startBox(scope, options = {}) {
  const node = await startNode(scope, options);
  const { agent } = node;
  await node.bus();
  const output = async (result) => {
    const { code, stdout, stderr } = await result;
    expect({ code, stderr: code === 0 ? '' : stderr }).toEqual({ code: 0, stderr: '' });
    return stdout;
  };
  const kubectl = (words, ...more) => output(agent.kubectl(...words.split(' '), ...more));
  const pods = async (prefix = '') =>
    (await node.views())
      .map(({ pod }) => pod)
      .filter(({ metadata }) => metadata.name.startsWith(prefix));
  const box = {
    ...node,
    scope,
    kubectl,
    pods,
    caulk: (words) => output(agent.caulk(...words.split(' '))),
    save: (name, ...objects) =>
      agent.writeManifest(name, objects.map((each) => JSON.stringify(each)).join('\n---\n') + '\n'),
    delete: (...names) => names.forEach(agent.removeManifest),
    get: async (what) => JSON.parse(await kubectl(`get ${what} -o json`)),
    names: async (prefix) => (await pods(prefix)).map(({ metadata }) => metadata.name).sort(),
    problems: async () => (await node.health('pod-runner')).problems,
    /** By the runtime's word. */
    running: async (prefix = '') =>
      (await node.containers())
        .filter(
          ({ state, labels }) => state === 1 && labels['io.kubernetes.pod.name'].startsWith(prefix),
        )
        .map(({ id }) => id)
        .sort(),
    rules: async () =>
      (await runOk(scope, 'iptables-save', []))
        .split('\n')
        .filter((line) => line.includes('CAULK')),
    /** It first waits for the agent to have read the edit that made this generation. */
    async rolledOut(name, generation = 1) {
      const observed = async () =>
        (await agent.kubectl('get', name, '-o', 'jsonpath={.status.observedGeneration}')).stdout;
      await eventually(async () => Number(await observed())).toBeGreaterThanOrEqual(generation);
      await kubectl(`rollout status ${name} --timeout 100s`);
    },
    async expectClean() {
      await node.expectClean();
      await eventually(box.rules).toEqual([]);
      expect(await box.problems()).toEqual([]);
      expect(agent.errors()).toEqual([]);
    },
  };
  return box;
}
