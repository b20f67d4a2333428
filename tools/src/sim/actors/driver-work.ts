import { dirname, join } from 'node:path';
import type { Env } from '@caulk/env';
import { GrpcError, implement, type Implementation, status } from '@caulk/grpc';
import { type PluginInfo, RegistrationService } from '@caulk/proto/pluginregistration';
import { NO_DEADLINE, retry, type Scope } from '@caulk/scope';
import type { Cluster } from '../cluster/index.js';
import type { World } from '../world.js';

const RETRY = { firstDelayMs: 250, maxDelayMs: 10_000 };
/** Longer than a message takes, so that a call whose caller had given up before it came is dropped. */
const ACCEPT_MS = 5;
const WORK_MS = 30;

export interface DriverFault {
  /** `beside`: the error comes at once, and the work goes on. */
  error?: { code: status; comes: 'before' | 'after' | 'beside' };
  /** How much longer the work takes. It goes on past the call's deadline. */
  lateMs?: number;
}

/** `method` is such as `publish`, and `subject` a volume's handle or a claim's UID. */
export type ChooseDriverFault = (method: string, subject: string) => DriverFault | undefined;

export type Work = (
  call: Scope,
  about: { method: string; subject: string; request: unknown },
  effect: () => void,
) => Promise<void>;

/** A driver works on one call at a time for a subject, and finishes it though the caller leaves. */
export function driverWork(scope: Scope, { random, kernel }: World, cluster: Cluster): Work {
  const busy = new Set<string>();
  return async (call, { method, subject, request }, effect) => {
    if (busy.has(subject)) throw new GrpcError(status.ABORTED, `${subject} is busy`);
    const note = (what: string): void => kernel.trace.note(scope.name, what);
    const fault = [...cluster.driverFaults].map((choose) => choose(method, subject)).find(Boolean);
    const { error, lateMs = 0 } = fault ?? {};
    const work = async (): Promise<void> => {
      busy.add(subject);
      try {
        await call.sleep(ACCEPT_MS);
        if (fault) note(`mishandles ${method} of ${subject}: ${JSON.stringify(fault)}`);
        if (error?.comes === 'before') return;
        await scope.sleep(random.latency(WORK_MS) + lateMs);
        effect();
      } finally {
        busy.delete(subject);
      }
    };
    const done = work();
    done.catch(() => undefined);
    await (error?.comes === 'beside' ? call.sleep(2 * ACCEPT_MS) : call.wait(done, NO_DEADLINE));
    // Careless drivers quote the request, with its secrets.
    const quoted = JSON.stringify(request, (_key, value: unknown) =>
      typeof value === 'bigint' ? Number(value) : value,
    );
    if (error) throw new GrpcError(error.code, `an injected fault in ${quoted}`);
  };
}

/** On one socket in `plugins_registry`. */
export function serveDriver(
  scope: Scope,
  { disk, sockets }: Env,
  { config }: World,
  info: Omit<PluginInfo, 'endpoint'>,
  services: Implementation[],
): Promise<void> {
  const path = join(config.rootDir, 'plugins_registry', `${info.name}.sock`);
  const registration = implement(RegistrationService, {
    getInfo: () => ({ ...info, endpoint: path }),
    notifyRegistrationStatus: () => ({}),
  });
  return retry(scope, RETRY, async () => {
    await disk.makeDirectory(dirname(path));
    await sockets.serve(scope, path, [registration, ...services]);
  });
}
