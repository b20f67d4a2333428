import { status } from '@caulk/grpc';
import type { DriverFault } from '../actors/driver-work.js';
import type { SeededRandom } from '../random.js';
import { inCluster } from './cluster.js';
import { type Fault, last } from './fault.js';

/** These say that the call may yet take effect. */
const UNCERTAIN = [
  status.CANCELLED,
  status.DEADLINE_EXCEEDED,
  status.UNAVAILABLE,
  status.RESOURCE_EXHAUSTED,
  status.ABORTED,
] as const;
const FINAL = [
  status.INTERNAL,
  status.NOT_FOUND,
  status.INVALID_ARGUMENT,
  status.FAILED_PRECONDITION,
] as const;
/** Past a CSI call's deadline of 2 minutes. */
const LATEST_MS = 200_000;

function upset(name: string, does: string, faultOf: (random: SeededRandom) => DriverFault): Fault {
  return inCluster(name, 3, async ({ driverFaults }, world, scope) => {
    const { random } = world;
    const share = random.between(0.1, 0.8);
    const choose = (): DriverFault | undefined =>
      random.chance(share) ? faultOf(random) : undefined;
    driverFaults.add(choose);
    scope.defer(() => driverFaults.delete(choose));
    await last(world, scope, `has drivers ${does} ${Math.round(share * 100)}% of calls`, 120_000);
  });
}

/** A final code after the effect is a lie, which a driver tells when its last step fails. */
export const failDrivers = upset('fail-drivers', 'fail', (random) => ({
  error: {
    code: random.pick([...UNCERTAIN, ...FINAL]),
    comes: random.pick(['before', 'after'] as const),
  },
}));

export const delayDrivers = upset('delay-drivers', 'be late with', (random) => ({
  lateMs: random.chance(0.3) ? LATEST_MS * random.fraction() : random.between(10, 20_000),
  ...(random.chance(0.5) && { error: { code: random.pick(UNCERTAIN), comes: 'beside' } }),
}));
