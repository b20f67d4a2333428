import { BusError, type Followed } from '@caulk/bus';
import { volumesInUseSnapshot } from '@caulk/contracts';
import { coalesced, NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';
import { type Context, troubleOf } from '../context.js';
import type { NodeKeeper } from '../node/keeper.js';
import type { ApiNode } from '../node/types.js';

type InUse = ReturnType<typeof volumesInUseSnapshot.state.parse>;

const CSI_PREFIX = 'kubernetes.io/csi/';
/** For a volume-manager that was frozen when it was last looked for, and so says no hello. */
const LOOK_AGAIN_MS = 60_000;
/** Bounds the rate of patches when another writer undoes each one. */
const MIN_PERIOD_MS = 100;

export function isAttached(node: ApiNode | undefined, name: string): boolean {
  return node?.status?.volumesAttached?.some((volume) => volume.name === name) ?? false;
}

/** What the Node's `volumesInUse` should be. Undefined if it is that already. */
export function nextInUse(node: ApiNode, { volumes, incomplete }: InUse): string[] | undefined {
  const listed = new Set(node.status?.volumesInUse);
  const next = new Set([
    // What a kubelet has mounted without CSI, Caulk never unmounts.
    ...[...listed].filter((name) => incomplete || !name.startsWith(CSI_PREFIX)),
    ...volumes.flatMap(({ name, needsAttachment = false }) =>
      needsAttachment || listed.has(name) || isAttached(node, name) ? name : [],
    ),
  ]);
  const isSame = next.size === listed.size && [...next].every((name) => listed.has(name));
  return isSame ? undefined : [...next].sort();
}

/** Keeps the Node's `volumesInUse`, which is what stops a detach. Only a fresh answer changes it. */
export class VolumesInUse {
  readonly #context: Context;
  readonly #node: NodeKeeper;
  readonly #scope: Scope;
  readonly #changed = new Wakeup();
  #followed: Followed<InUse> | undefined;
  /** A patch has failed, and so may have been applied. */
  #inDoubt = false;

  /**
   * Resolves when the server has what volume-manager said after the call. One write is made at a
   * time, so none that is older can then take a name out again.
   */
  readonly sync = coalesced(async (): Promise<void> => {
    const inUse = await this.#follow().refresh();
    const node = this.#inDoubt ? await this.#node.refresh(this.#scope) : this.#node.current;
    if (!node) return;
    const next = nextInUse(node, inUse);
    this.#inDoubt = next !== undefined;
    if (!next) return;
    const status = { volumesInUse: next.length > 0 ? next : null };
    await this.#node.patch(this.#scope, node, { status });
    this.#inDoubt = false;
  });

  constructor(context: Context, node: NodeKeeper) {
    this.#context = context;
    this.#node = node;
    this.#scope = context.scope.child('volumes-in-use');
    this.#scope.on(node, 'change', this.#changed.notify);
    this.#scope.task('volume-manager-search', '', (task) => this.#find(task));
    this.#scope.task('volumes-in-use-writer', '', (task) => this.#write(task));
  }

  #follow(): Followed<InUse> {
    const { bus } = this.#context;
    return (this.#followed ??= bus.follow(this.#scope, volumesInUseSnapshot, this.#changed.notify));
  }

  /** A follower would ask every 2 s, on a node that may never run volume-manager. */
  async #find(scope: Scope): Promise<void> {
    const { bus } = this.#context;
    const returned = new Wakeup();
    bus.onReturn(scope, 'volume-manager', returned.notify);
    const isThere = (): Promise<boolean> =>
      bus.fetch(volumesInUseSnapshot, { signal: scope.signal }).then(
        () => true,
        (error: unknown) => !(error instanceof BusError && error.code === 'unavailable'),
      );
    while (!(await isThere())) await returned.wait(scope, LOOK_AGAIN_MS);
    scope.throwIfAborted();
    this.#follow();
  }

  async #write(scope: Scope): Promise<never> {
    const trouble = troubleOf(this.#context, scope, "update the Node's volumesInUse");
    for (;;) {
      await this.#changed.wait(scope, NO_DEADLINE);
      const [node, inUse] = [this.#node.current, this.#followed?.current];
      if (!node || !inUse || !nextInUse(node, inUse)) continue;
      await this.#context.api.retry(scope, trouble, () => this.sync());
      trouble(undefined);
      await scope.sleep(MIN_PERIOD_MS);
    }
  }
}
