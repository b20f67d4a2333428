import type { LifecycleHandler } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import { execute } from './exec.js';
import { httpGet } from './http.js';
import { type ActionTarget, type Endpoint, endpointOf } from './target.js';

const USER_AGENT = 'kube-lifecycle/1.34';

/** Runs a postStart or preStop hook for as long as `scope` lasts, and rejects if it fails. */
export async function runHook(
  scope: Scope,
  { exec, httpGet: get, sleep }: LifecycleHandler,
  target: ActionTarget,
): Promise<void> {
  if (sleep) {
    await scope.sleep(sleep.seconds * 1000);
  } else if (exec) {
    const { ok, message } = await execute(scope, exec.command ?? [], 0, target);
    if (!ok) throw new Error(message);
  } else if (get) {
    const endpoint = endpointOf(get, target);
    await using call = scope.child('http-hook');
    try {
      await tell(call, get, endpoint);
    } catch (error) {
      if (get.scheme !== 'HTTPS' || !answeredInPlainText(error)) throw error;
      // As the kubelet does, for manifests from the years when it ignored `scheme`.
      const httpHeaders = get.httpHeaders?.filter(({ name }) => !/^authorization$/i.test(name));
      await tell(call, { ...get, scheme: 'HTTP', httpHeaders }, endpoint);
    }
  } else {
    throw new Error('the hook has no exec, httpGet or sleep');
  }
}

/** Any status counts, and any body. But the container may do its work while it sends that. */
async function tell(
  scope: Scope,
  get: Parameters<typeof httpGet>[1],
  endpoint: Endpoint,
): Promise<void> {
  const { readBody } = await httpGet(scope, get, endpoint, USER_AGENT);
  await readBody().catch(() => scope.throwIfAborted());
}

function answeredInPlainText(error: unknown): boolean {
  return (
    error instanceof Error && /wrong version number|packet length too long/.test(error.message)
  );
}
