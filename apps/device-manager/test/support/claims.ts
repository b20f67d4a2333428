import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { connectBus } from '@caulk/bus';
import {
  busNamespace,
  claimsSnapshot,
  findUnfinishedPods,
  listClaims,
  prepareClaims,
  readResourceClaim,
  socketsSnapshot,
  unprepareClaims,
} from '@caulk/contracts';
import { DRA_DRIVER, startDraDriver } from '@caulk/tools/dra';
import { expect } from 'vitest';
import { startNode } from './node.js';

/** A node with real drivers, and stand-ins for what plugin-watcher and cluster-link say. */
export async function startClaimsNode(scope) {
  const node = await startNode(scope, { kubeconfig: '/kubeconfig' });
  const { bus, rootDir } = node;
  const as = (name) =>
    connectBus(scope, { url: node.nats.url, name, namespace: busNamespace('node') });
  const [watcher, link] = await Promise.all([as('plugin-watcher'), as('cluster-link')]);
  const sockets = [];
  const shared = watcher.share(scope, socketsSnapshot, () => ({ sockets }));
  const api = { claims: new Map(), unfinished: [], listed: true, sweeps: 0, beforeRead: () => {} };
  link.handle(scope, readResourceClaim, async ({ name }) => {
    await api.beforeRead();
    if (!api.claims.has(name)) throw new Error(`fetch ResourceClaim ${name}: not found`);
    return api.claims.get(name);
  });
  link.handle(scope, findUnfinishedPods, ({ podUids }) => {
    api.sweeps++;
    if (!api.listed) throw new Error('not listed');
    return { podUids: podUids.filter((uid) => api.unfinished.includes(uid)) };
  });
  for (const each of [watcher, link]) {
    each.announce();
    await each.flush();
  }
  const drivers = async () => (await bus.fetch(claimsSnapshot)).drivers;
  const checkpoint = join(rootDir, 'dra_manager_state');

  return Object.assign(node, {
    api,
    claimsCheckpoint: checkpoint,
    stored: () => JSON.parse(JSON.parse(readFileSync(checkpoint, 'utf8')).Data).ClaimInfoStateList,
    claims: async () => (await bus.request(listClaims, null)).claims,
    async restartWithDrivers(meanwhile?) {
      await node.restart(meanwhile);
      await expect.poll(drivers).toHaveLength(sockets.length);
    },

    async driver({ name = DRA_DRIVER, version = 'v1', ...options } = {}) {
      const driver = await startDraDriver(scope, { rootDir, name, version, ...options });
      const endpoint = join(rootDir, 'plugins', name, 'dra.sock');
      sockets.push({
        socket: driver.socket,
        incarnation: '1',
        state: 'registered',
        plugin: { type: 'DRAPlugin', name, endpoint },
        version: `${version}.DRAPlugin`,
        connected: true,
      });
      shared.changed();
      await expect.poll(drivers).toContain(name);
      return driver;
    },

    claim(name, driverNames = [DRA_DRIVER], more = {}) {
      const allocation = driverNames.map((driver) => ({ driver, pool: 'pool', device: name }));
      const claim = { namespace: 'default', name, uid: `${name}-uid`, reservedFor: [], allocation };
      api.claims.set(name, Object.assign(claim, more));
      return claim;
    },

    /** Begins a run, and reserves its claims for it. */
    user(...names) {
      const { run, pod, finish } = node.pod([{ name: 'main', kind: 'app' }]);
      for (const name of names)
        (api.claims.get(name) ?? node.claim(name)).reservedFor.push(pod.uid);
      const unprepare = async () =>
        (await bus.request(unprepareClaims, { podUid: pod.uid })).waitingFor;
      return {
        pod,
        finish,
        unprepare,
        prepare({ running = false, generated = false } = {}) {
          const claims = names.map((name) => ({ name, generated, containers: ['main'] }));
          return bus.request(prepareClaims, { run, pod, running, claims }, { timeoutMs: 25_000 });
        },
        end() {
          finish();
          return unprepare();
        },
      };
    },
  });
}

export const heard = (driver) =>
  driver.requests.map(({ call, claims }) => `${call} ${claims.map(({ name }) => name).join()}`);

export function latch() {
  let open;
  const hold = new Promise((resolve) => (open = resolve));
  return { hold, open };
}
