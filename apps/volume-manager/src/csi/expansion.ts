import { recordResize, type ResizeStep, volumeExpanded } from '@caulk/contracts';
import { status } from '@caulk/grpc';
import { wholeValue } from '@caulk/pod-spec';
import { NodeServiceCapability_RPC_Type as Capability } from '@caulk/proto/csi';
import type { Attempt, Context, Wish } from '../context.js';
import { DriverError } from './drivers.js';
import { capabilityOf, readSecret } from './requests.js';

const PENDING = 'NodeResizePending';
const IN_PROGRESS = 'NodeResizeInProgress';
const INFEASIBLE = [status.INVALID_ARGUMENT, status.OUT_OF_RANGE, status.NOT_FOUND];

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

export interface Published {
  key: string;
  path: string;
  stagingPath: string;
}

/** The node's part in growing one pod's volume. */
export class Expansion {
  readonly #context: Context;
  #knownBytes: bigint | undefined;

  constructor(context: Context) {
    this.#context = context;
  }

  async expand(attempt: Attempt, { key, path, stagingPath }: Published): Promise<void> {
    const { service, drivers, stagings } = this.#context;
    const { wish } = attempt;
    const { claim, pod, volume } = wish;
    const { source, capacity = '' } = volume;
    const needed = expansionOf(wish, (this.#knownBytes ??= wholeValue(claim?.capacity)));
    if (needed === 'none' || !claim || source.kind !== 'csi') return;
    const requiredBytes = wholeValue(capacity);
    const record = async (resize: ResizeStep): Promise<void> => {
      if (needed === 'node only') return;
      await service.bus.request(recordResize, { claim, resize }, { signal: attempt.scope.signal });
    };

    attempt.awaiting(`NodeExpandVolume of ${source.driver}`);
    await using driver = await drivers.open(attempt.settling, source.driver);
    const giveUp = (why: string): void => {
      this.#knownBytes = requiredBytes;
      if (needed !== 'node only') attempt.warn('VolumeResizeFailed', `it is not expanded: ${why}`);
    };
    if (!driver.can(Capability.EXPAND_VOLUME)) {
      giveUp(`the driver ${source.driver} lacks EXPAND_VOLUME`);
      return;
    }
    const secrets = await readSecret(this.#context, attempt, source.nodeExpandSecretRef);
    if (claim.resizeStatus === PENDING) await record({ step: 'begun' });
    const request = {
      volumeId: source.volumeHandle,
      volumePath: path,
      stagingTargetPath: driver.can(Capability.STAGE_UNSTAGE_VOLUME) ? stagingPath : '',
      capacityRange: { requiredBytes, limitBytes: 0n },
      volumeCapability: capabilityOf({ volume }, driver),
      secrets,
    };
    try {
      await stagings.inTurn(attempt, key, () =>
        driver.call(
          'NodeExpandVolume',
          (node) => node.call('nodeExpandVolume', request),
          Object.values(secrets),
        ),
      );
    } catch (error) {
      if (!(error instanceof DriverError) || error.finalCode === undefined) throw error;
      const infeasible = INFEASIBLE.includes(error.finalCode);
      await record({ step: 'failed', message: error.message, infeasible });
      // "Not while it is in use" is for the next pod to try again.
      if (!infeasible && error.finalCode !== status.FAILED_PRECONDITION) throw error;
      giveUp(error.message);
      return;
    }
    await record({ step: 'finished', capacity });
    this.#knownBytes = requiredBytes;
    const about = { volume: volume.name, kind: source.kind, driver: source.driver, path, pod };
    const { namespace, name, uid } = claim;
    service.bus.publish(volumeExpanded, { ...about, claim: { namespace, name, uid }, capacity });
  }
}
