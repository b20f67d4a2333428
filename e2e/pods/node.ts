import { chmodSync, existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { connectBus } from '@caulk/bus';
import {
  busNamespace,
  healthOf,
  podsSnapshot,
  runsSnapshot,
  terminationsSnapshot,
} from '@caulk/contracts';
import { LABEL, Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { connect } from '@caulk/grpc';
import { EventsClient, TaskExit } from '@caulk/proto/containerd-events';
import { testScope } from '@caulk/scope/testing';
import { busAddressFile } from '@caulk/service';
import {
  BUSYBOX_IMAGE,
  mountsUnder,
  NODE_NAME,
  startAgent,
  startContainerd,
  tempDir,
} from '@caulk/tools/lab';
import { afterAll, beforeAll, expect, vi } from 'vitest';
import { startCriProxy } from './cri-proxy.js';

// These tests start many pods, which takes long on a busy machine.
vi.setConfig({ testTimeout: 240_000, hookTimeout: 120_000 });

/** A shell that exits at once on SIGTERM. */
export const POLITE = 'trap "exit 0" TERM; sleep 9999 & wait';
/** A shell that notes SIGTERM in the journal, and goes on. */
export const stubborn = (name) =>
  `trap '${note(`${name}-term`)}' TERM; ${note(`${name}-up`)}; while :; do sleep 9999 & wait; done`;
/** A command that adds a line to the journal that all containers share with the test. */
export const note = (what) => `echo ${what} $(cut -d" " -f1 /proc/uptime) >> /shared/journal`;
export const sh = (script) => ['sh', '-c', script];
export const exec = (script) => ({ exec: { command: sh(script) } });

export function container(name, script = POLITE, more = {}) {
  const volumeMounts = [{ name: 'shared', mountPath: '/shared' }];
  return { name, image: BUSYBOX_IMAGE, command: sh(script), volumeMounts, ...more };
}

/** The journal's clock, in seconds. */
export const uptime = () => Number.parseFloat(readFileSync('/proc/uptime', 'utf8'));

const list = (directory) => (existsSync(directory) ? readdirSync(directory) : []);
const pathsIn = (directory) => list(directory).map((name) => join(directory, name));
const machineWide = () => [
  ...['/var/log/pods', '/var/log/containers'].flatMap(pathsIn),
  ...podCgroups(),
];

/** Real containerd, and a directory that pods share with the test. */
export async function startMachine(scope, runtimeOptions = {}) {
  const shared = tempDir(scope);
  chmodSync(shared, 0o777);
  const containerd = await startContainerd(scope, runtimeOptions);
  const runtime = new Runtime(scope, realEnv, {
    containerRuntimeEndpoint: containerd.endpoint,
    runtimeRequestTimeoutMs: 30_000,
  });
  const journal = () =>
    (existsSync(join(shared, 'journal')) ? readFileSync(join(shared, 'journal'), 'utf8') : '')
      .split('\n')
      .filter(Boolean)
      .map((line) => ({ what: line.split(' ')[0], at: Number(line.split(' ')[1]) }));
  const named = (name) => (item) => !name || item.labels[LABEL.podName] === `${name}-${NODE_NAME}`;
  return {
    shared,
    containerd,
    runtime,
    /** When each note of this name was made. */
    times: (what) => journal().flatMap((line) => (line.what === what ? [line.at] : [])),
    notes: (prefix) => journal().flatMap(({ what }) => (what.startsWith(prefix) ? [what] : [])),
    manifest: (name, spec, metadata = {}) => ({
      apiVersion: 'v1',
      kind: 'Pod',
      metadata: { name, ...metadata },
      spec: {
        containers: [container('main')],
        volumes: [{ name: 'shared', hostPath: { path: shared } }],
        ...spec,
      },
    }),
    sandboxes: async (name?) =>
      (await runtime.call('listPodSandbox', { filter: undefined })).items.filter(named(name)),
    containers: async (name?) =>
      (await runtime.call('listContainers', { filter: undefined })).containers.filter(named(name)),
    /** From now on, when each container exits: containerd's word, not the agent's. */
    recordExits(owner) {
      const exits = new Map<string, number>();
      owner.task('exits', '', async (task) => {
        const events = connect(task, EventsClient, containerd.endpoint);
        for await (const { event } of events.stream('subscribe', {
          filters: ['topic=="/tasks/exit"'],
        })) {
          const { id } = TaskExit.decode(event.value);
          if (!exits.has(id)) exits.set(id, uptime());
        }
      });
      return exits;
    },
  };
}

/** A real agent on a machine, with ways to ask it things. With `proxy`, CRI faults can be made. */
export async function startNode(scope, { machine, proxy, ...options } = {}) {
  const ofEarlierTests = new Set(machineWide());
  machine ??= await startMachine(scope);
  const faults = proxy && (await startCriProxy(scope, machine.containerd, proxy));
  const agent = await startAgent(scope, { containerd: faults ?? machine.containerd, ...options });

  let link;
  /** Joins anew for each start of the agent, whose broker may have another port by then. */
  const bus = async () => {
    if (link?.pid !== agent.pid) {
      link?.scope.end();
      const own = scope.child('bus');
      const join = async () => {
        const { url } = await busAddressFile(realEnv, agent.rootDir).read();
        return connectBus(own, { url, name: 'test', namespace: busNamespace(NODE_NAME) });
      };
      link = { pid: agent.pid, scope: own, bus: join() };
    }
    return link.bus;
  };
  const fetch = async (snapshot) => (await bus()).fetch(snapshot);
  const views = async (name?) =>
    (await fetch(podsSnapshot)).pods.filter(
      ({ pod }) => !name || pod.metadata.name === `${name}-${NODE_NAME}`,
    );
  const view = async (name) => (await views(name)).at(-1);
  const status = async (name) => (await view(name))?.pod.status;
  const isReady = async (name) =>
    (await status(name))?.conditions.find(({ type }) => type === 'Ready').status === 'True';
  const stateFiles = (service) => list(join(agent.rootDir, 'caulk', service));

  const node = {
    ...machine,
    agent,
    faults,
    bus,
    fetch,
    views,
    view,
    status,
    isReady,
    write: (name, spec = {}, metadata = {}) =>
      agent.writeManifest(`${name}.json`, machine.manifest(name, spec, metadata)),
    remove: (name) => agent.removeManifest(`${name}.json`),
    ready: (...names) =>
      Promise.all(
        names.map((name) =>
          expect
            .poll(() => isReady(name), { timeout: 40_000, interval: 100, message: name })
            .toBe(true),
        ),
      ),
    /** A shell that is signalled before it has set its trap drops the signal. */
    up: (...names) =>
      Promise.all(
        names.map((name) =>
          expect.poll(() => machine.times(`${name}-up`), { timeout: 40_000 }).not.toEqual([]),
        ),
      ),
    gone: (...names) =>
      Promise.all(
        names.map((name) =>
          expect.poll(() => views(name), { timeout: 40_000, interval: 100 }).toEqual([]),
        ),
      ),
    containerId: async (name, containerName = 'main') => {
      const { containerStatuses, initContainerStatuses = [] } = await status(name);
      return [...containerStatuses, ...initContainerStatuses]
        .find((each) => each.name === containerName)
        .containerID.replace('containerd://', '');
    },
    events: async (name, event) =>
      (await (await bus()).history())
        .filter((each) => each.name === event && each.payload.pod?.name === `${name}-${NODE_NAME}`)
        .map(({ payload }) => payload),
    health: async (service) => (await bus()).request(healthOf(service), null),

    /** All that pods have left on the node, by the runtime's and the kernel's word. */
    leftovers: async () => [
      ...(await machine.sandboxes()).map(({ metadata }) => `sandbox ${metadata.name}`),
      ...(await machine.containers()).map(({ metadata }) => `container ${metadata.name}`),
      ...(await fetch(terminationsSnapshot)).terminations.map(({ run }) => `termination ${run}`),
      ...(await fetch(runsSnapshot)).runs.map(({ run }) => `run ${run}`),
      ...(await views()).map(({ pod }) => `pod ${pod.metadata.name}`),
      ...stateFiles('pod-killer').filter((file) => file !== 'lock'),
      ...stateFiles('pod-runner').filter((file) => file.startsWith('run-')),
      ...mountsUnder(join(agent.rootDir, 'pods')),
      ...pathsIn(join(agent.rootDir, 'pods')),
      ...machineWide().filter((path) => !ofEarlierTests.has(path)),
    ],
    expectClean: async () => {
      const patience = { timeout: 60_000, interval: 250 };
      await vi.waitFor(async () => expect(await node.leftovers()).toEqual([]), patience);
      await vi.waitFor(
        async () => expect(await agent.caulk('leaks')).toMatchObject({ code: 0 }),
        patience,
      );
    },
  };
  return node;
}

/** One node for all the tests of a suite, each of which brings pods of its own. */
export function sharedNode(options = {}) {
  const node = {};
  let scope;
  beforeAll(async () => {
    scope = testScope();
    Object.assign(node, await startNode(scope, options));
    await node.bus();
  });
  afterAll(async () => {
    try {
      for (const file of list(node.agent.manifestDir)) node.agent.removeManifest(file);
      await node.expectClean();
    } finally {
      await scope.close();
    }
  });
  return node;
}

export function podCgroups() {
  const root = '/sys/fs/cgroup';
  return [root, ...list(root).map((controller) => join(root, controller))]
    .flatMap((top) => ['', 'burstable', 'besteffort'].map((qos) => join(top, 'kubepods', qos)))
    .flatMap(pathsIn)
    .filter((path) => /\/pod[0-9a-f-]{32,}$/.test(path));
}
