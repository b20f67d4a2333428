import { EventEmitter } from 'node:events';
import { type Bus, connectBus } from '@caulk/bus';
import { busNamespace } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import { completeConfig, type Config } from '@caulk/service';
import { type Actor, Unit } from './actors/actor.js';
import { ACTORS, clusterActors } from './actors/index.js';
import { type Container, RuntimeState } from './actors/runtime/state.js';
import { Cluster } from './cluster/index.js';
import type { Kernel } from './env/kernel.js';
import { Process } from './env/process.js';
import { Manifests } from './manifests.js';
import type { SeededRandom } from './random.js';

const BROKER_URL = 'nats://simulated';
const IN_CLUSTER = {
  kubeconfig: '/etc/kubernetes/kubelet.conf',
  clusterDns: ['10.96.0.10'],
  makeIptablesUtilChains: false,
};
const PINNING = { cpuManagerPolicy: 'static', systemReserved: { cpu: '1' } } as const;
/** Claims need CDI. */
const RUNTIME_WITH_CDI = '2.0.0';

interface WorldEvents {
  healthChanged: [];
  probesFail: [container: Container];
  startFailed: [actor: Actor, error: unknown];
  /** The faults have ended and the node has converged, so nothing earlier excuses anything. */
  settled: [];
}

/** One node, with all that runs on it and all that is wanted of it. */
export class World {
  readonly kernel: Kernel;
  readonly random: SeededRandom;
  readonly events = new EventEmitter<WorldEvents>().setMaxListeners(0);
  readonly config: Config;
  readonly runtime: RuntimeState;
  readonly manifests: Manifests;
  /** Absent for a node that stands alone. */
  readonly cluster: Cluster | undefined;
  readonly units: Unit[];
  /** The IDs of the devices that are broken. */
  readonly unhealthy = new Set<string>();
  /** The files that have taken a volume past its limit. */
  readonly overfilled = new Set<string>();
  /** The simulation's own, which no fault or power cut ends. */
  readonly scope: Scope;
  /** The operator's connection, as the `caulk` command has it. */
  readonly bus: Promise<Bus>;

  constructor(kernel: Kernel, inCluster = false, pins = false) {
    this.kernel = kernel;
    this.random = kernel.random;
    const given = { nodeName: 'sim', nats: BROKER_URL, staticPodPath: '/etc/kubernetes/manifests' };
    // The ID would come from where the root directory leads on this machine.
    this.config = {
      ...completeConfig(given),
      agentId: 'simulated',
      ...(inCluster && IN_CLUSTER),
      ...(pins && PINNING),
    };
    this.runtime = new RuntimeState(kernel);
    this.manifests = new Manifests(kernel, given.staticPodPath);
    this.cluster = inCluster ? new Cluster(kernel, this.manifests) : undefined;
    if (inCluster) this.runtime.version = RUNTIME_WITH_CDI;
    const actors = [...ACTORS, ...(this.cluster ? clusterActors(this.cluster) : [])];
    this.units = actors.map((actor) => new Unit(this, actor));
    const operator = new Process(kernel, 'operator');
    this.scope = operator.scope;
    this.bus = connectBus(this.scope, {
      url: BROKER_URL,
      name: operator.name,
      namespace: busNamespace(given.nodeName),
      transport: kernel.broker.transportOf(operator),
    });
  }

  get now(): number {
    return this.kernel.scheduler.now;
  }

  unitsOf(...kinds: Actor['kind'][]): Unit[] {
    return this.units.filter(({ actor }) => kinds.includes(actor.kind));
  }

  note(what: string): void {
    this.kernel.trace.note('fault', what);
  }
}
