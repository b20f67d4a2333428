import type { ExecSyncRequest } from '@caulk/proto/cri';
import type { CallFault, CallInfo } from '../env/grpc-call.js';
import { type Fault, last } from './fault.js';

/** These may rightly take an hour or for ever, so no agent can tell that one hangs. */
function isOpenEnded({ method, request }: CallInfo): boolean {
  if (method === 'execSync') return (request as ExecSyncRequest).timeout === 0n;
  return /^(pullImage|listAndWatch|nodeWatchResources)/.test(method);
}

/** A call that hangs stays so after the faults have ended, until its caller gives up. */
function disturb(does: CallFault['does'], longestMs: number): Fault {
  return {
    name: `${does}-calls`,
    weight: 3,
    async inject(world, scope) {
      const { random, kernel } = world;
      const share = random.between(0.02, 0.5);
      // Or the many lists would take most of the faults.
      const sparesLooks = random.chance(0.5);
      const choose = (call: CallInfo): CallFault | undefined => {
        if (sparesLooks && /^list(Pod|Con)|Status$/.test(call.method)) return undefined;
        if (!random.chance(share) || (does === 'hang' && isOpenEnded(call))) return undefined;
        const delayMs = does === 'delay' ? random.between(10, 20_000) : 0;
        return { does, delayMs, afterEffect: random.chance(0.5) };
      };
      kernel.callFaults.add(choose);
      scope.defer(() => kernel.callFaults.delete(choose));
      await last(world, scope, `will ${does} ${Math.round(share * 100)}% of calls`, longestMs);
    },
  };
}

export const failCalls = disturb('fail', 120_000);
export const hangCalls = disturb('hang', 60_000);
export const delayCalls = disturb('delay', 120_000);
