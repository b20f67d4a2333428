import { EventEmitter } from 'node:events';
import type { Followed } from '@caulk/bus';
import {
  nodeConditionChanged,
  nodeRegistered,
  type Pressure,
  pressureSnapshot,
  type Resource,
  resourcesSnapshot,
} from '@caulk/contracts';
import { apiPath, listAndWatch } from '@caulk/kube-api';
import { measureNode, type NodeInfo, readNodeInfo } from '@caulk/node';
import { type Scope, Wakeup } from '@caulk/scope';
import { type Context, troubleOf } from '../context.js';
import { covers } from '../covers.js';
import { isOlder } from '../versions.js';
import { nodeIPReader } from './addresses.js';
import { findNode, NODES, registerNode, URGENT } from './registration.js';
import { RuntimeReader } from './runtime-state.js';
import {
  conditionOf,
  isCurrent,
  nodeStatus,
  type Observation,
  statusMetadata,
  statusPatch,
  withTimes,
} from './status.js';
import type { ApiNode } from './types.js';

/** The release whose kubelet Caulk stands in for. Tools compare it, so it must be semver. */
const KUBELET_VERSION = 'v1.34.0+caulk';
const NOT_READY_PERIOD_MS = 1_000;
/** Bounds the rate of patches when devices flap, or another writer undoes each one. */
const MIN_PERIOD_MS = 200;

/**
 * Registers the Node and keeps its status current.
 * Emits `change` at each new version of the Node, `uid` when it comes or goes, and `rebooted`.
 */
export class NodeKeeper extends EventEmitter {
  readonly #context: Context;
  readonly #path: string;
  readonly #runnerProblem: () => string | undefined;
  readonly #runtime: RuntimeReader;
  readonly #addresses: ReturnType<typeof nodeIPReader>;
  readonly #resources: Followed<{ resources: Resource[] }>;
  readonly #pressure: Followed<{ pressures: Pressure[] }>;
  readonly #wakeup = new Wakeup();
  #node: ApiNode | undefined;
  #reportedAt = -Infinity;
  /** The last report and the version that it made. A server drops the fields of gates that are off. */
  #lastReport = '';

  constructor(context: Context, runnerProblem: () => string | undefined) {
    super();
    // Each volume that waits for its attachment listens.
    this.setMaxListeners(0);
    const { bus, config, scope } = context;
    this.#context = context;
    this.#path = apiPath`/api/v1/nodes/${config.nodeName}`;
    this.#runnerProblem = runnerProblem;
    this.#runtime = new RuntimeReader(context);
    this.#addresses = nodeIPReader(context);
    this.#resources = bus.follow(scope, resourcesSnapshot, this.#wakeup.notify);
    this.#pressure = bus.follow(scope, pressureSnapshot, this.#wakeup.notify);
    scope.task('node', config.nodeName, (task) => this.#run(task));
  }

  /** Undefined before it is registered, and after it is deleted. */
  get current(): ApiNode | undefined {
    return this.#node;
  }

  reportSoon(): void {
    this.#wakeup.notify();
  }

  /** For a decision that must not rest on a watch that lags. */
  async fetch(scope: Scope): Promise<ApiNode> {
    return this.#context.api.get<ApiNode>(scope, this.#path);
  }

  /** After a write whose outcome is not known. */
  async refresh(scope: Scope): Promise<ApiNode | undefined> {
    this.#takeAnswer(await this.fetch(scope));
    return this.#node;
  }

  /** Changes only the fields that it is given. Once it resolves, `current` has them. */
  async patch(
    scope: Scope,
    { metadata: { uid } }: ApiNode,
    { metadata, status }: { metadata?: object; status?: object },
  ): Promise<void> {
    const path = status ? `${this.#path}/status` : this.#path;
    const patch = { metadata: { ...metadata, uid }, status };
    this.#takeAnswer(await this.#context.api.patch<ApiNode>(scope, path, patch, URGENT));
  }

  /** Those that device-manager knows now, which the Node may not show yet. */
  async deviceResources(): Promise<string[]> {
    return (await this.#resources.refresh()).resources.map(({ name }) => name);
  }

  async #run(scope: Scope): Promise<never> {
    const { api, bus, config, env, log } = this.#context;
    const nodeInfo = { ...readNodeInfo(env, config), kubeletVersion: KUBELET_VERSION };
    const registering = troubleOf(this.#context, scope, 'register the Node');
    let said: string | undefined;
    const warn = (error: unknown): void => {
      registering(error);
      if (api.failure && api.failure !== said) log.warn(api.failure);
      said = api.failure;
    };
    const node = await api.retry(scope, warn, (attempt) => this.#register(attempt, nodeInfo));
    registering(undefined);
    this.#take(node);
    bus.publish(nodeRegistered, { uid: node.metadata.uid });
    log.info({ node: config.nodeName }, 'node registered');
    this.#context.addProblems(scope, () => this.#problems());
    listAndWatch<ApiNode>(scope, api, {
      path: NODES,
      fieldSelector: `metadata.name=${config.nodeName}`,
      onList: ([listed]) => this.#replace(listed),
      onChange: (changed, deleted) => (deleted ? this.#replace(undefined) : this.#take(changed)),
      onHealth: troubleOf(this.#context, scope, 'watch the Node'),
    });
    const reporting = troubleOf(this.#context, scope, "update the Node's status");
    for (;;) {
      const ready = await api.retry(scope, reporting, (attempt) => this.#report(attempt, nodeInfo));
      reporting(undefined);
      await scope.sleep(MIN_PERIOD_MS);
      const periodMs = ready ? config.nodeStatusUpdateFrequencyMs : NOT_READY_PERIOD_MS;
      await this.#wakeup.wait(scope, periodMs - MIN_PERIOD_MS);
    }
  }

  #problems(): string[] {
    if (!this.#node) return [this.#deleted()];
    const { status, message = '' } = conditionOf(this.#node, 'Ready') ?? {};
    return status === 'False' ? [`the Node is not Ready: ${message}`] : [];
  }

  #deleted(): string {
    const mend = this.#context.config.registerNode ? 'restart the agent to register' : 'create';
    return `the Node has been deleted: ${mend} it again`;
  }

  #take(node: ApiNode): void {
    if (!isOlder(node, this.#node)) this.#replace(node);
  }

  /** An answer cannot bring back a Node that the watch has seen deleted. */
  #takeAnswer(node: ApiNode): void {
    if (node.metadata.uid === this.#node?.metadata.uid) this.#take(node);
  }

  #replace(node: ApiNode | undefined): void {
    const before = this.#node;
    this.#node = node;
    if (node?.metadata.resourceVersion !== before?.metadata.resourceVersion) {
      this.#wakeup.notify();
      this.emit('change');
    }
    if (node?.metadata.uid === before?.metadata.uid) return;
    if (!node) this.#context.log.warn(this.#deleted());
    this.emit('uid');
  }

  async #observe(scope: Scope, nodeInfo: NodeInfo): Promise<Observation> {
    const { config, env } = this.#context;
    const runtime = await this.#runtime.read(scope, this.#node?.spec?.podCIDRs ?? []);
    const size = measureNode(env, config);
    const addresses = await this.#addresses(scope, this.#node);
    const lacksAddress = addresses.length === 0 && !config.cloudProvider;
    const own = [
      this.#runnerProblem(),
      lacksAddress ? 'the node has no address: set --node-ip' : undefined,
    ];
    return {
      nodeInfo,
      size,
      pressures: this.#pressure.current?.pressures,
      addresses,
      port: config.port,
      runtime,
      obstacles: [...runtime.obstacles, ...own.filter((obstacle) => obstacle !== undefined)],
      resources: this.#resources.current?.resources,
    };
  }

  async #register(scope: Scope, nodeInfo: NodeInfo): Promise<ApiNode> {
    const { config } = this.#context;
    if (!config.registerNode) return findNode(scope, this.#context);
    const seen = await this.#observe(scope, nodeInfo);
    const status = withTimes(nodeStatus(config, seen), scope.clock.now());
    return registerNode(scope, this.#context, status, statusMetadata(config, seen).annotations);
  }

  /** Resolves to whether the node is ready. */
  async #report(scope: Scope, nodeInfo: NodeInfo): Promise<boolean> {
    const { api, bus, config, log } = this.#context;
    const seen = await this.#observe(scope, nodeInfo);
    const node = this.#node;
    if (!node) return true;
    const status = nodeStatus(config, seen, node);
    const due = scope.clock.monotonic() - this.#reportedAt >= config.nodeStatusReportFrequencyMs;
    const metadata = statusMetadata(config, seen, node);
    const reportAt = (held: ApiNode): string =>
      JSON.stringify([held.metadata.resourceVersion, metadata, status]);
    const differs = !isCurrent(node, status) || !covers(node.metadata, metadata);
    if (due || (differs && reportAt(node) !== this.#lastReport)) {
      const patch = {
        metadata: { uid: node.metadata.uid, ...metadata },
        status: statusPatch(withTimes(status, scope.clock.now(), node)),
      };
      const answer = await api.patch<ApiNode>(scope, `${this.#path}/status`, patch, URGENT);
      this.#take(answer);
      this.#lastReport = reportAt(answer);
      const bootId = node.status?.nodeInfo?.bootID;
      if (bootId && bootId !== nodeInfo.bootID) this.emit('rebooted', nodeInfo.bootID);
      this.#reportedAt = scope.clock.monotonic();
      for (const { type, status: now, message = '' } of status.conditions) {
        if (conditionOf(node, type)?.status === now) continue;
        bus.publish(nodeConditionChanged, { type, status: now, message });
        log.info({ type, status: now, message }, 'node condition changed');
      }
    }
    return seen.obstacles.length === 0;
  }
}
