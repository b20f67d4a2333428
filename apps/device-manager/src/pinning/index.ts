import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { pinsSnapshot, type Runs } from '@caulk/contracts';
import { needsTopology, readTopology } from '@caulk/node';
import { type Scope, ScopedMap } from '@caulk/scope';
import { formatCpuList, type Service } from '@caulk/service';
import { KeptFile } from '../kept-file.js';
import { MustWait } from '../must-wait.js';
import { align } from '../topology.js';
import { type Machine, machineOf } from './machine.js';
import type { Pin } from './pin.js';
import { type PinnedContainer, PodPins } from './pod-pins.js';
import { encodeCpuState, encodeMemoryState, type PodsPins } from './state-format.js';
import { loadPins, STATE_FILES, validPins } from './stored.js';

type Run = Runs['runs'][number];
/** The NUMA nodes of a container's devices. */
export type DeviceNodes = (run: number, container: string) => number[];

/** Undefined where no policy asks for it. */
export async function startPinning(service: Service): Promise<Pinning | undefined> {
  const { env, config } = service;
  const stored = await loadPins(service);
  if (!needsTopology(config)) return undefined;
  const machine = machineOf(config, readTopology(env, config.hostRoot), env.machine.memoryBytes());
  return new Pinning(service, machine, stored);
}

/** Those of a pod's pins that are what its containers ask for. */
function stillWanted(pins: readonly Pin[], containers: readonly PinnedContainer[]): Pin[] {
  return containers.flatMap(({ name, kind, pin: request }) => {
    const pin = pins.find(({ container }) => container === name);
    const fits =
      request &&
      pin?.cpus.length === request.cpus &&
      pin.nodes.length > 0 === Object.keys(request.memory).length > 0;
    return fits ? { ...pin, kind, memory: request.memory } : [];
  });
}

/** Who has which CPUs and memory nodes. A pod's are freed when it leaves the `runs` snapshot. */
export class Pinning {
  readonly machine: Machine;
  readonly #service: Service;
  readonly #files: KeptFile[];
  readonly #publish: () => void;
  /** These two are by the pod's UID. A draft is an allocation that is under way. */
  readonly #drafts = new ScopedMap<string, PodPins>();
  readonly #pods: Map<string, Pin[]>;
  #problems: string[] = [];
  #following = false;

  constructor(service: Service, machine: Machine, stored: PodsPins) {
    const { scope, config, bus, log } = service;
    const { pods, dropped } = validPins(machine, stored);
    if (dropped.length > 0)
      log.warn(
        { dropped },
        'some stored pins no longer fit the machine, and those containers are pinned anew',
      );
    this.machine = machine;
    this.#service = service;
    this.#pods = pods;
    const fileOf = (name: string, encode: () => string): KeptFile =>
      new KeptFile(service, join(config.rootDir, name), 'no pod gets new pins', encode);
    this.#files = [
      ...(config.cpuManagerPolicy === 'static'
        ? [fileOf(STATE_FILES.cpu, () => encodeCpuState(pods, this.#unpinned()))]
        : []),
      ...(config.memoryManagerPolicy === 'Static'
        ? [fileOf(STATE_FILES.memory, () => encodeMemoryState(pods, machine))]
        : []),
    ];
    this.#publish = bus.share(scope, pinsSnapshot, () => {
      if (!this.#following) return undefined;
      const unpinned = this.#unpinned();
      // Containers must run somewhere, even where the reservation is strict.
      const shared = unpinned.length > 0 ? unpinned : machine.reservedCpus;
      return {
        sharedCpus: config.cpuManagerPolicy === 'static' ? formatCpuList(shared) : '',
        pins: [...pods].flatMap(([podUid, pins]) =>
          pins.map(({ container, cpus, nodes }) => ({
            podUid,
            container,
            cpus: formatCpuList(cpus),
            memoryNodes: formatCpuList(nodes),
          })),
        ),
      };
    }).changed;
    service.addProblems(scope, () => this.#problems);
  }

  of(podUid: string, container: string): Pin | undefined {
    return this.#pods.get(podUid)?.find((pin) => pin.container === container);
  }

  /** With an `owner`, what it takes is kept from other pods until that closes. */
  draft(uid: string, containers: readonly PinnedContainer[], owner?: Scope): PodPins {
    const others = (): Pin[][] =>
      [
        ...new Map([
          ...this.#pods,
          ...[...this.#drafts].map(([key, { pins }]) => [key, pins] as const),
        ]),
      ].flatMap(([key, pins]) => (key === uid ? [] : [pins]));
    const kept = stillWanted(this.#pods.get(uid) ?? [], containers);
    const draft = new PodPins(this.machine, this.#service.config, containers, kept, others);
    if (owner) this.#drafts.set(owner, uid, draft);
    return draft;
  }

  commit(uid: string, pins: Pin[]): void {
    if (isDeepStrictEqual(pins, this.#pods.get(uid) ?? [])) return;
    if (pins.length > 0) this.#pods.set(uid, pins);
    else this.#pods.delete(uid);
    this.#changed();
  }

  /** Resolves once every change so far is on disk. */
  async flush(): Promise<void> {
    await Promise.all(this.#files.map((file) => file.flush()));
  }

  /** Frees what is no longer asked for, and pins running containers that lack their place. */
  follow({ runs, foreignPodUids }: Runs, deviceNodes: DeviceNodes): void {
    const byUid = new Map(runs.map((run) => [run.pod.uid, run]));
    for (const [uid, pins] of this.#pods) {
      const { containers } = byUid.get(uid) ?? {};
      // What a pod that is known only from the runtime asks for is not known.
      const isKnown = containers?.some(({ resources }) => resources);
      if (containers && isKnown) this.commit(uid, stillWanted(pins, containers));
      else if (!containers && !foreignPodUids.includes(uid)) this.commit(uid, []);
    }
    const due = [...byUid.values()].filter(({ pod, isUp }) => isUp && !this.#drafts.has(pod.uid));
    this.#problems = due.flatMap((run) => this.#rebuild(run, deviceNodes));
    if (!this.#following) this.#changed();
    this.#following = true;
  }

  /** A running pod stays admitted, so no policy refuses it. Returns what it must go without. */
  #rebuild({ run, pod, containers }: Run, deviceNodes: DeviceNodes): string[] {
    const draft = this.draft(pod.uid, containers);
    const policy = this.#service.config.topologyManagerPolicy === 'none' ? 'none' : 'best-effort';
    const lacking = containers.filter((each) => draft.lacks(each));
    const problems = lacking.flatMap((container) => {
      try {
        const near = deviceNodes(run, container.name);
        draft.take(
          container,
          near.length > 0 ? near : align(policy, [], draft.placing([container])).hint,
        );
        return [];
      } catch (error) {
        if (!(error instanceof MustWait)) throw error;
        return `container ${container.name} of pod ${pod.namespace}/${pod.name} runs without its pinned CPUs or memory: ${error.message}`;
      }
    });
    if (lacking.length > 0) this.commit(pod.uid, draft.pins);
    return problems;
  }

  /** The shared pool. */
  #unpinned(): number[] {
    const { cpus, reservedCpus } = this.machine;
    const isStrict = this.#service.config.cpuManagerPolicyOptions['strict-cpu-reservation'];
    const taken = new Set([
      ...(isStrict ? reservedCpus : []),
      ...[...this.#pods.values()].flat().flatMap((pin) => pin.cpus),
    ]);
    return cpus.map(({ id }) => id).filter((id) => !taken.has(id));
  }

  #changed(): void {
    for (const file of this.#files) file.changed();
    this.#publish();
  }
}
