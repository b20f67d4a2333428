import { isDeepStrictEqual } from 'node:util';
import type { ApiObject, PodLeak } from '@caulk/contracts';
import {
  isWorkload,
  keyOfObject,
  ofKind,
  type PodTemplate,
  templateOf,
  type Workload,
} from '@caulk/pod-spec/objects';
import { messageOf, NO_DEADLINE, retry, type Scope, Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { StateFile } from '@caulk/state-file';
import { splitHostsFile } from '../../../cri/network.js';
import { readHostsFile } from '../../../resources/hosts-file.js';
import type { SourceState } from '../../manifests/index.js';
import type { DirectoryObjects, Inputs } from '../directory-objects.js';
import type { Feed } from '../feed.js';
import { apiObjectsOf } from './api-objects.js';
import { Claims } from './claims.js';
import { declare, type Declared } from './declared.js';
import { contentsOf, inputsOf, warnOfOldVariables } from './inputs.js';
import { endpointsOf, reachable, type Served } from './services/endpoints.js';
import { KernelRules } from './services/kernel.js';
import { type Name, namesOf } from './services/names.js';
import { forwardingOf } from './services/rules.js';
import { type AppState, type ObjectRecord, stateFile } from './state.js';
import { Workloads } from './workloads/index.js';

/** So that a step of the clock is noticed. */
const LONGEST_WAIT_MS = 60_000;
const DISK_TIMEOUT_MS = 5_000;
const FAULT_BACKOFF = { firstDelayMs: 1_000, maxDelayMs: 30_000 };

/** Turns the directory's objects into pods, their inputs and the Services' rules. */
export class App {
  readonly claims: Claims;
  readonly #service: Service;
  readonly #feed: Feed;
  readonly #objects: DirectoryObjects;
  readonly #onChange: () => void;
  readonly #file: StateFile<AppState>;
  readonly #workloads: Workloads;
  readonly #rules: KernelRules;
  readonly #wakeup = new Wakeup();
  readonly #synced = new Wakeup();
  #directory: SourceState | undefined;
  #declared: Declared;
  #contents: Inputs['contents'] = new Map();
  #served: Served[] = [];
  /** Those that the pods' inputs have. Undefined if the inputs are out of date. */
  #names: Name[] | undefined;
  #stored: AppState | undefined;
  #storeProblem: string | undefined;

  /** `onChange` is called when `apiObjects` may have changed. */
  constructor(
    feed: Feed,
    objects: DirectoryObjects,
    stored: AppState | undefined,
    onChange: () => void,
  ) {
    const { service } = feed.reconciler.context;
    this.#service = service;
    this.#feed = feed;
    this.#objects = objects;
    this.#onChange = onChange;
    this.#file = stateFile(service);
    this.#stored = stored;
    this.#declared = { objects: [], records: stored?.objects ?? {}, problems: [] };
    this.#workloads = new Workloads(feed);
    this.#rules = new KernelRules(service, stored?.hasRules ?? false);
    this.claims = new Claims(feed.reconciler, onChange);
    service.addProblems(service.scope, () => [
      ...this.#declared.problems,
      ...this.#workloads.problems,
      ...this.claims.problems,
      ...[this.#rules.problem, this.#storeProblem].filter((each) => each !== undefined),
    ]);
    service.scope.task('app', '', (task) =>
      retry(task, { ...FAULT_BACKOFF, onFailure: (error) => task.report(error) }, () =>
        this.#run(task),
      ),
    );
  }

  get workloads(): Workload[] {
    return this.#declared.objects.filter(isWorkload);
  }

  get templates(): PodTemplate[] {
    return this.workloads.map((workload) => templateOf(workload).template);
  }

  wake(): void {
    this.#wakeup.notify();
  }

  apiObjects(): ApiObject[] {
    const { objects, records } = this.#declared;
    return apiObjectsOf({
      objects,
      records,
      plans: this.#workloads.plans,
      served: this.#served,
      claims: this.claims,
    });
  }

  /** Resolves once the workload's status tells of it. */
  async restart(scope: Scope, workload: Workload, at: number): Promise<void> {
    const key = keyOfObject(workload);
    const record = this.#declared.records[key];
    if (workload.kind === 'Deployment' && workload.spec.paused)
      throw new Error('it is paused: take spec.paused out first');
    if (record && record.restartedAt !== at) {
      this.#declared.records[key] = {
        ...record,
        restartedAt: at,
        generation: record.generation + 1,
      };
      this.wake();
    }
    const isPending = (): boolean =>
      this.#declared.records[key]?.restartedAt === at &&
      this.#workloads.plans.get(key)?.record.restartedAt !== at;
    while (isPending()) await this.#synced.wait(scope, NO_DEADLINE);
  }

  async findLeaks(scope: Scope): Promise<PodLeak[]> {
    const leaks = (await this.#rules.strays(scope)).map((path): PodLeak => ({
      kind: 'rule',
      uid: '',
      path,
    }));
    for (const { pod, phase } of this.#feed.reconciler.runs.records) {
      const wanted = this.#objects.serviceNames(pod)?.split('\n');
      const held =
        phase.is === 'running' && wanted
          ? splitHostsFile((await readHostsFile(this.#service, pod)) ?? '').names
          : '';
      for (const line of held.split('\n').filter((each) => each !== '' && !wanted?.includes(each)))
        leaks.push({ kind: 'name', uid: pod.metadata.uid, path: line.split('\t', 2).join(' ') });
    }
    return leaks;
  }

  async #run(scope: Scope): Promise<never> {
    const { clock } = scope;
    for (;;) {
      const { directory } = this.#feed;
      // An unread directory with nothing remembered of it must not look like an empty one.
      if (directory?.ready || directory?.objects.length) await this.#sync(scope, directory);
      else if (directory) this.#feed.publish(this.#feed.plainPods(), false);
      this.#synced.notify();
      const planDueInMs = this.#workloads.dueAt - clock.now();
      const dueInMs = Math.min(
        planDueInMs,
        this.#rules.dueAt - clock.monotonic(),
        this.#storeProblem ? DISK_TIMEOUT_MS : Infinity,
      );
      await this.#wakeup.wait(
        scope,
        dueInMs === Infinity ? NO_DEADLINE : Math.ceil(Math.min(dueInMs, LONGEST_WAIT_MS)),
      );
    }
  }

  /** The order matters: a pod's traffic ends before it is stopped, and a Job's step is stored before it is taken. */
  async #sync(scope: Scope, directory: SourceState): Promise<void> {
    const { reconciler } = this.#feed;
    if (directory !== this.#directory) this.#take(scope, directory);
    const { objects, records } = this.#declared;
    const workloads = this.workloads.flatMap((each): [Workload, ObjectRecord][] => {
      const record = records[keyOfObject(each)];
      return record ? [[each, record]] : [];
    });
    const pods = [...this.#feed.plainPods(), ...this.#workloads.plan(workloads, scope.clock.now())];
    for (const [key, { record }] of this.#workloads.plans) records[key] = record;
    const up = reachable(pods, reconciler.runs.records, reconciler.context.node.nodeIPs);
    this.#served = ofKind(objects, 'Service').map((service) => ({
      service,
      address: records[keyOfObject(service)]?.address,
      endpoints: endpointsOf(service, up),
    }));
    const names = namesOf(this.#served);
    if (!isDeepStrictEqual(names, this.#names))
      this.#objects.update(
        inputsOf(this.#service, this.#contents, this.claims, this.#served, names),
        directory.ready,
      );
    this.#names = names;
    const forwarding = forwardingOf(this.#served);
    await this.#store(scope, forwarding.clusterIPs.length > 0);
    await this.#rules.apply(scope, forwarding);
    this.#feed.publish(pods, directory.ready);
    this.#onChange();
    await this.#store(scope, false);
  }

  #take(scope: Scope, directory: SourceState): void {
    const { config, log } = this.#service;
    const known = new Set(this.#declared.problems);
    const declared = declare(
      directory,
      this.#declared.records,
      config.serviceClusterIpRange,
      scope.clock.now(),
    );
    const contents = contentsOf(declared.objects, (key) => declared.records[key]?.digest ?? '');
    for (const problem of declared.problems) if (!known.has(problem)) log.warn(problem);
    warnOfOldVariables(this.#service, this.#feed.reconciler.runs.records, this.#contents, contents);
    this.#directory = directory;
    this.#declared = declared;
    this.#contents = contents;
    this.#names = undefined;
    this.claims.declare(declared.objects);
    // For their status. A failure shows when a pod needs one.
    scope.task('claims', '', (task) =>
      this.claims.list(task).then(this.#onChange, () => undefined),
    );
  }

  /** With nothing to remember there is no file, and the next start loads none of this. */
  async #store(scope: Scope, getsRules: boolean): Promise<void> {
    const hasRules = getsRules || this.#rules.exist;
    const objects = { ...this.#declared.records };
    const state = hasRules || Object.keys(objects).length > 0 ? { objects, hasRules } : undefined;
    if (isDeepStrictEqual(state, this.#stored) && !this.#storeProblem) return;
    try {
      await scope.wait(
        state ? this.#file.write(state) : this.#file.remove(),
        DISK_TIMEOUT_MS,
        'the disk',
      );
      this.#stored = state;
      this.#storeProblem = undefined;
    } catch (error) {
      scope.throwIfAborted();
      this.#storeProblem = `${this.#file.path} cannot be stored, so a Job may run again after a restart: ${messageOf(error)}`;
    }
  }
}

/** For a node that has joined a cluster, whose own Services may have the same addresses. */
export async function removeRules(scope: Scope, service: Service): Promise<void> {
  await new KernelRules(service, true).apply(scope, forwardingOf([]));
}
