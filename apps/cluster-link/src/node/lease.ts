import { type ApiObject, apiPath, hasCode, microTime } from '@caulk/kube-api';
import { type Scope, TimeoutError, Wakeup } from '@caulk/scope';
import { type Context, troubleOf } from '../context.js';
import type { NodeKeeper } from './keeper.js';

const LEASES = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';
const MAX_TIMEOUT_MS = 10_000;

/** The node's heartbeat. It is also what notices that the server has gone, or come back. */
export function keepLease(context: Context, node: NodeKeeper): void {
  const { api, config, log } = context;
  const { nodeName: name, nodeLeaseDurationSeconds: leaseDurationSeconds } = config;
  const path = LEASES + apiPath`/${name}`;
  const periodMs = (leaseDurationSeconds * 1000) / 4;
  const options = { urgent: true, timeoutMs: Math.min(Math.max(periodMs, 2_000), MAX_TIMEOUT_MS) };
  let held: ApiObject | undefined;

  const renew = async (scope: Scope): Promise<void> => {
    const uid = node.current?.metadata.uid;
    if (uid === undefined) return;
    held ??= await api.get<ApiObject>(scope, path, options).catch((error: unknown) => {
      if (!hasCode(error, 404)) throw error;
      return undefined;
    });
    const ownerReferences = [{ apiVersion: 'v1', kind: 'Node', name, uid }];
    const lease = {
      metadata: { ...held?.metadata, name, ownerReferences },
      spec: { holderIdentity: name, leaseDurationSeconds, renewTime: microTime(scope.clock.now()) },
    };
    held = await (held
      ? api.update<ApiObject>(scope, path, lease, options)
      : api.create<ApiObject>(scope, LEASES, lease, options));
  };

  context.scope.task('lease', name, async (scope) => {
    const trouble = troubleOf(context, scope, 'renew the Lease');
    const wakeup = new Wakeup();
    scope.on(node, 'uid', wakeup.notify);
    const server = { away: false, silent: false };
    const onFailure = (error: unknown): void => {
      held = undefined;
      trouble(error);
      // The watches' connections went the same way, and would otherwise wait out their silence.
      if (error instanceof TimeoutError) {
        api.reconnect();
        server.silent = true;
      }
      if (api.failure && !server.away) log.warn(`${api.failure}; pods go on running`);
      server.away ||= api.failure !== undefined;
    };
    for (;;) {
      await api.retry(scope, onFailure, renew);
      trouble(undefined);
      if (server.away) log.info('the API server answers again');
      // So did those that were made during the silence.
      if (server.silent) api.reconnect();
      server.away = server.silent = false;
      await wakeup.wait(scope, periodMs);
    }
  });
}
