import { recordResize, type ResizeStep, volumeExpanded } from '@caulk/contracts';
import { wholeValue } from '@caulk/pod-spec';
import type { Attempt, Context, Wish } from './context.js';

const PENDING = 'NodeResizePending';
const IN_PROGRESS = 'NodeResizeInProgress';

/**
 * `node only`: another node has finished the claim's resize. `knownBytes` is the size that this
 * pod's mount is known to have.
 */
export function expansionOf(
  { claim, volume, readOnly }: Pick<Wish, 'claim' | 'volume' | 'readOnly'>,
  knownBytes: bigint,
): 'none' | 'node only' | 'node and claim' {
  const bytes = wholeValue(volume.capacity);
  if (!claim || readOnly || bytes <= knownBytes) return 'none';
  if (bytes <= wholeValue(claim.capacity)) {
    const isEachNodes =
      volume.accessModes.includes('ReadWriteMany') && !claim.nodeExpansionNotRequired;
    return isEachNodes ? 'node only' : 'none';
  }
  const isDue = claim.resizeStatus
    ? [PENDING, IN_PROGRESS].includes(claim.resizeStatus)
    : claim.fileSystemResizePending;
  return isDue ? 'node and claim' : 'none';
}

export interface Steps {
  requiredBytes: bigint;
  /** Shows on the claim that the work has begun. */
  begin(): Promise<void>;
  /** Shows a failure on the claim. */
  fail(message: string, infeasible: boolean): Promise<void>;
}

/** Resolves to the cause if it gives up until the next mount, and throws to be tried again. */
export type Grow = (steps: Steps) => Promise<string | undefined>;

/** The node's part in growing one pod's volume. */
export class Expansion {
  readonly #context: Context;
  #knownBytes: bigint | undefined;

  constructor(context: Context) {
    this.#context = context;
  }

  async expand(attempt: Attempt, path: string, grow: Grow): Promise<void> {
    const { bus } = this.#context.service;
    const { wish } = attempt;
    const { claim, pod, volume } = wish;
    const { source, capacity = '' } = volume;
    const needed = expansionOf(wish, (this.#knownBytes ??= wholeValue(claim?.capacity)));
    if (needed === 'none' || !claim || source.kind === 'hostPath') return;
    const requiredBytes = wholeValue(capacity);
    const record = async (resize: ResizeStep): Promise<void> => {
      if (needed === 'node only') return;
      await bus.request(recordResize, { claim, resize }, { signal: attempt.scope.signal });
    };

    const refusal = await grow({
      requiredBytes,
      async begin() {
        if (claim.resizeStatus === PENDING) await record({ step: 'begun' });
      },
      fail: (message, infeasible) => record({ step: 'failed', message, infeasible }),
    });
    if (refusal !== undefined) {
      this.#knownBytes = requiredBytes;
      if (needed !== 'node only')
        attempt.warn('VolumeResizeFailed', `it is not expanded: ${refusal}`);
      return;
    }
    await record({ step: 'finished', capacity });
    this.#knownBytes = requiredBytes;
    const about = { volume: volume.name, kind: source.kind, path, pod };
    const { namespace, name, uid } = claim;
    bus.publish(volumeExpanded, {
      ...about,
      ...(source.kind === 'csi' && { driver: source.driver }),
      claim: { namespace, name, uid },
      capacity,
    });
  }
}
