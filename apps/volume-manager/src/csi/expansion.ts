import { status } from '@caulk/grpc';
import { NodeServiceCapability_RPC_Type as Capability } from '@caulk/proto/csi';
import type { Attempt, Context } from '../context.js';
import type { Grow } from '../expansion.js';
import { DriverError } from './drivers.js';
import { capabilityOf, readSecret } from './requests.js';

const INFEASIBLE = [status.INVALID_ARGUMENT, status.OUT_OF_RANGE, status.NOT_FOUND];

export interface Published {
  key: string;
  path: string;
  stagingPath: string;
}

export function growByDriver(
  context: Context,
  attempt: Attempt,
  { key, path, stagingPath }: Published,
): Grow {
  return async (steps) => {
    const { volume } = attempt.wish;
    const { source } = volume;
    if (source.kind !== 'csi') throw new Error('it is no longer a CSI volume');
    attempt.awaiting(`NodeExpandVolume of ${source.driver}`);
    await using driver = await context.drivers.open(attempt.settling, source.driver);
    if (!driver.can(Capability.EXPAND_VOLUME))
      return `the driver ${source.driver} lacks EXPAND_VOLUME`;
    const secrets = await readSecret(context, attempt, source.nodeExpandSecretRef);
    await steps.begin();
    const request = {
      volumeId: source.volumeHandle,
      volumePath: path,
      stagingTargetPath: driver.can(Capability.STAGE_UNSTAGE_VOLUME) ? stagingPath : '',
      capacityRange: { requiredBytes: steps.requiredBytes, limitBytes: 0n },
      volumeCapability: capabilityOf({ volume }, driver),
      secrets,
    };
    try {
      await context.stagings.inTurn(attempt, key, () =>
        driver.call(
          'NodeExpandVolume',
          (node) => node.call('nodeExpandVolume', request),
          Object.values(secrets),
        ),
      );
      return undefined;
    } catch (error) {
      if (!(error instanceof DriverError) || error.finalCode === undefined) throw error;
      const infeasible = INFEASIBLE.includes(error.finalCode);
      await steps.fail(error.message, infeasible);
      // "Not while it is in use" is for the next pod to try again.
      if (!infeasible && error.finalCode !== status.FAILED_PRECONDITION) throw error;
      return error.message;
    }
  };
}
