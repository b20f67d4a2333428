import { socketsSnapshot, type SocketView } from '@caulk/contracts';
import { apiPath, hasCode } from '@caulk/kube-api';
import { messageOf, type Scope, Wakeup } from '@caulk/scope';
import { type Context, troubleOf } from '../context.js';
import type { NodeKeeper } from '../node/keeper.js';
import type { ApiNode } from '../node/types.js';
import {
  type DriverInfo,
  driverMetadata,
  entryOf,
  isSameEntry,
  mayBeRegistering,
  nodeIdsAnnotation,
  nodeIdsOf,
  registeredDrivers,
  topologyConflict,
} from './node-info.js';
import type { ApiCsiNode, CsiNodeEntry } from './types.js';

const CSI_NODES = '/apis/storage.k8s.io/v1/csinodes';
/** The kubelet's claim to translate in-tree volumes. It writes it again when it starts. */
const MIGRATED_PLUGINS = 'storage.alpha.kubernetes.io/migrated-plugins';
/** After a reboot, the drivers' pods are still starting, and the scheduler needs their limits. */
const START_GRACE_MS = 30_000;
/** The CSINode is not watched, so this is how long another writer's change to it may last. */
const RESYNC_MS = 300_000;
/** Bounds the rate of writes when a driver flaps, or another writer undoes each one. */
const MIN_PERIOD_MS = 100;

/** Keeps the CSINode, and the drivers' IDs and topology on the Node. */
export class CsiNodeKeeper {
  readonly #context: Context;
  readonly #node: NodeKeeper;
  readonly #path: string;
  readonly #wakeup = new Wakeup();
  /** Undefined until plugin-watcher has answered. */
  #sockets: readonly SocketView[] | undefined;
  /** The drivers that have registered since the start. Undefined once the grace is over. */
  #seenInGrace: Set<string> | undefined = new Set();
  #refusals: string[] = [];

  constructor(context: Context, node: NodeKeeper, onDriver: () => void) {
    const { bus, config } = context;
    const scope = context.scope.child('csi-node');
    this.#context = context;
    this.#node = node;
    this.#path = CSI_NODES + apiPath`/${config.nodeName}`;
    context.addProblems(scope, () => this.#refusals);
    bus.follow(scope, socketsSnapshot, ({ sockets }) => {
      this.#sockets = sockets;
      for (const name of registeredDrivers(sockets).keys()) {
        this.#seenInGrace?.add(name);
        onDriver();
      }
      this.#wakeup.notify();
    });
    scope.on(node, 'change', this.#wakeup.notify);
    scope.task('csi-node-writer', '', (task) => this.#run(task));
  }

  async #run(scope: Scope): Promise<never> {
    const trouble = troubleOf(this.#context, scope, 'update the CSINode');
    let synced = { inputs: '', at: -Infinity, spared: [] as string[] };
    const graceEndsAt = scope.clock.monotonic() + START_GRACE_MS;
    for (;;) {
      if (scope.clock.monotonic() >= graceEndsAt) this.#seenInGrace = undefined;
      const isDue = scope.clock.monotonic() - synced.at >= RESYNC_MS;
      const hasGone = synced.spared.some((name) => !this.#mayReturn(name));
      if (isDue || hasGone || this.#inputs() !== synced.inputs) {
        synced = await this.#context.api.retry(scope, trouble, async (attempt) => {
          const inputs = this.#inputs();
          return { inputs, at: scope.clock.monotonic(), spared: await this.#sync(attempt) };
        });
        trouble(undefined);
        await scope.sleep(MIN_PERIOD_MS);
      }
      const nextAt = this.#seenInGrace ? graceEndsAt : synced.at + RESYNC_MS;
      await this.#wakeup.wait(scope, Math.max(1, nextAt - scope.clock.monotonic()));
    }
  }

  /** All that a sync rests on, so that a heartbeat or another kind of plugin costs no call. */
  #inputs(): string {
    const node = this.#node.current;
    const drivers = [...registeredDrivers(this.#sockets ?? [])];
    return JSON.stringify([
      node && [node.metadata.uid, [...nodeIdsOf(node)], drivers.length > 0 && node.metadata.labels],
      drivers,
    ]);
  }

  #mayReturn(driver: string): boolean {
    if (!this.#sockets || mayBeRegistering(this.#sockets, driver)) return true;
    return this.#seenInGrace?.has(driver) === false;
  }

  /** Resolves to the drivers that are still listed, though they are not registered. */
  async #sync(scope: Scope): Promise<string[]> {
    const node = this.#node.current;
    if (!node) return [];
    const drivers = registeredDrivers(this.#sockets ?? []);
    let csiNode = await this.#ownCsiNode(scope, node);
    const spared = new Set<string>();
    const stays = (name: string): boolean => {
      const info = drivers.get(name);
      if (info) return topologyConflict(node, info) === undefined;
      if (this.#mayReturn(name)) spared.add(name);
      return spared.has(name);
    };

    // The server lets no entry change, so one that differs is removed, and added again below.
    const entries = csiNode.spec.drivers ?? [];
    const kept = entries.filter((entry) => {
      const info = drivers.get(entry.name);
      return stays(entry.name) && (!info || isSameEntry(entry, entryOf(entry.name, info)));
    });
    if (kept.length < entries.length || MIGRATED_PLUGINS in (csiNode.metadata.annotations ?? {})) {
      csiNode = await this.#put(scope, csiNode, kept);
    }
    const ids = [...nodeIdsOf(node)];
    const keptIds = ids.filter(([name]) => stays(name));
    if (keptIds.length < ids.length) {
      await this.#node.patch(scope, node, {
        metadata: { annotations: nodeIdsAnnotation(keptIds) },
      });
    }

    // One at a time, so that what the server refuses of one driver holds up no other.
    const refusals: string[] = [];
    for (const [name, info] of drivers) {
      const added = await this.#add(scope, csiNode, name, info);
      if (typeof added !== 'string') csiNode = added;
      else refusals.push(`the CSI driver ${name} is left out of the CSINode: ${added}`);
    }
    for (const each of refusals) if (!this.#refusals.includes(each)) this.#context.log.warn(each);
    this.#refusals = refusals;
    return [...spared];
  }

  /** Resolves to the CSINode with the driver in it, or to why that cannot be. */
  async #add(
    scope: Scope,
    csiNode: ApiCsiNode,
    name: string,
    info: DriverInfo,
  ): Promise<ApiCsiNode | string> {
    const node = this.#node.current;
    if (!node) return csiNode;
    const conflict = topologyConflict(node, info);
    if (conflict !== undefined) return conflict;
    try {
      const metadata = driverMetadata(node, name, info);
      if (metadata) await this.#node.patch(scope, node, { metadata });
      const entries = csiNode.spec.drivers ?? [];
      if (entries.some((entry) => entry.name === name)) return csiNode;
      return await this.#put(scope, csiNode, [...entries, entryOf(name, info)]);
    } catch (error) {
      if (!hasCode(error, 403, 422)) throw error;
      return `${messageOf(error)}: correct what the driver answers to NodeGetInfo`;
    }
  }

  #put(scope: Scope, csiNode: ApiCsiNode, drivers: CsiNodeEntry[]): Promise<ApiCsiNode> {
    const annotations = { ...csiNode.metadata.annotations, [MIGRATED_PLUGINS]: undefined };
    const metadata = { ...csiNode.metadata, annotations };
    return this.#context.api.update(scope, this.#path, { ...csiNode, metadata, spec: { drivers } });
  }

  /** One that an earlier Node owns is replaced, as the garbage collector is about to delete it. */
  async #ownCsiNode(scope: Scope, { metadata: { name, uid } }: ApiNode): Promise<ApiCsiNode> {
    const { api } = this.#context;
    try {
      const found = await api.get<ApiCsiNode>(scope, this.#path);
      if (found.metadata.ownerReferences?.some((owner) => owner.uid === uid)) return found;
      await api.delete(scope, this.#path, { preconditions: { uid: found.metadata.uid } });
    } catch (error) {
      if (!hasCode(error, 404)) throw error;
    }
    const metadata = { name, ownerReferences: [{ apiVersion: 'v1', kind: 'Node', name, uid }] };
    return api.create<ApiCsiNode>(scope, CSI_NODES, { metadata, spec: { drivers: [] } });
  }
}
