import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { ownServer, type Scope, ScopedMap } from '@caulk/scope';
import { BUSYBOX_IMAGE } from '../../lab/images.js';
import { NODE_IP } from '../../sandbox/command.js';

const RUN_TIMEOUT_MS = 180_000;

export interface PodPlan {
  name: string;
  /** Shell text that ends in `&` or `;`. */
  background?: string;
  limits?: Record<string, number>;
  /** A directory of the node, mounted at the same path. */
  hostPath?: string;
  readinessProbe?: object;
}

/** A pod as any node is given it. */
export interface BenchPod extends PodPlan {
  command: string[];
}

interface Manifest {
  apiVersion: 'v1';
  kind: 'Pod';
  metadata: { name: string };
  spec: { containers: object[]; volumes: object[] };
}

export function manifestOf(pod: BenchPod): Manifest {
  const { name, command, limits, hostPath, readinessProbe } = pod;
  const volumes = hostPath === undefined ? [] : [{ name: 'host', hostPath: { path: hostPath } }];
  const volumeMounts = volumes.map((volume) => ({ name: volume.name, mountPath: hostPath }));
  const resources = { limits };
  const containers = [
    { name: 'main', image: BUSYBOX_IMAGE, command, resources, volumeMounts, readinessProbe },
  ];
  return { apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec: { containers, volumes } };
}

/** Hears from each pod's own process that it runs, so that no agent's word is taken for it. */
export class Beacon {
  readonly #scope: Scope;
  readonly #waiting = new ScopedMap<string, () => void>();
  #port = 0;
  #calls = 0;

  private constructor(scope: Scope) {
    this.#scope = scope;
  }

  static async listen(scope: Scope): Promise<Beacon> {
    const beacon = new Beacon(scope);
    const server = createServer((socket) => {
      socket.once('data', (word) => {
        beacon.#waiting.get(word.toString().trim())?.();
        socket.destroy();
      });
    });
    await once(ownServer(scope, server).listen(0, NODE_IP), 'listening');
    beacon.#port = (server.address() as AddressInfo).port;
    return beacon;
  }

  /** Hands `save` a pod that differs from all before it, and resolves when its process runs. */
  async run(plan: PodPlan, save: (pod: BenchPod) => Promise<void> | void): Promise<void> {
    await using scope = this.#scope.child('start', plan.name);
    const word = `${plan.name}-${++this.#calls}`;
    const heard = new Promise<void>((resolve) => this.#waiting.set(scope, word, resolve));
    const script = `trap exit TERM; ${plan.background ?? ''} echo ${word} | nc ${NODE_IP} ${this.#port}; sleep 999999 & wait`;
    const saved = Promise.resolve(save({ ...plan, command: ['sh', '-c', script] }));
    await scope.wait(Promise.all([heard, saved]), RUN_TIMEOUT_MS, `pod ${plan.name} to run`);
  }
}
