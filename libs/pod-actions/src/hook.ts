import type { LifecycleHandler } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import { execute } from './exec.js';
import { httpGet } from './http.js';
import { type ActionTarget, endpointOf } from './target.js';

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
    try {
      // Any status counts: the container has been told.
      await httpGet(scope, get, endpoint, USER_AGENT);
    } catch (error) {
      if (get.scheme !== 'HTTPS' || !answeredInPlainText(error)) throw error;
      // As the kubelet does, for manifests from the years when it ignored `scheme`.
      const httpHeaders = get.httpHeaders?.filter(({ name }) => !/^authorization$/i.test(name));
      await httpGet(scope, { ...get, scheme: 'HTTP', httpHeaders }, endpoint, USER_AGENT);
    }
  } else {
    throw new Error('the hook has no exec, httpGet or sleep');
  }
}

function answeredInPlainText(error: unknown): boolean {
  return (
    error instanceof Error && /wrong version number|packet length too long/.test(error.message)
  );
}
