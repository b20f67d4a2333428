import { once } from 'node:events';
import { connect } from 'node:net';
import type { Probe } from '@caulk/pod-spec';
import { messageOf, NO_DEADLINE, ownSocket, type Scope } from '@caulk/scope';
import { execute } from './exec.js';
import { httpGet } from './http.js';
import { resolvedIn } from './resolver.js';
import {
  type ActionTarget,
  authorityOf,
  type Endpoint,
  endpointOf,
  failed,
  type Outcome,
  PASSED,
} from './target.js';

/** Servers keep probes out of their logs, and let them past filters, by this name. */
const USER_AGENT = 'kube-probe/1.34';

/** Errors that say that this machine could not probe, and nothing about the container. */
const OWN_FAULTS = new Set(['EMFILE', 'ENFILE', 'ENOMEM', 'ENOBUFS']);

/** The kubelet gives no verdict on a reply whose body is cut short or never ends. */
class UnreadBody extends Error {}

/** Probes once. It rejects when the probe could not be made, which must not count as a failure. */
export async function runProbe(scope: Scope, probe: Probe, target: ActionTarget): Promise<Outcome> {
  const { exec, httpGet: get, tcpSocket, grpc, timeoutSeconds = 1 } = probe;
  if (exec) return execute(scope, exec.command ?? [], timeoutSeconds, target);
  const address = get ?? tcpSocket ?? grpc;
  if (!address) throw new Error('the probe has no exec, httpGet, tcpSocket or grpc');
  const endpoint = endpointOf(address, target);
  return overNetwork(scope, endpoint, timeoutSeconds, async (attempt) => {
    if (get) {
      const { status, readBody } = await httpGet(attempt, get, endpoint, USER_AGENT);
      const body = await readBody().catch((cause: unknown) => {
        throw new UnreadBody(
          `the body of HTTP status ${status} cannot be read: ${messageOf(cause)}`,
          { cause },
        );
      });
      if (status >= 200 && status < 400) return PASSED;
      const why = body.toString().trim();
      return failed(`HTTP status ${status}${why && `: ${why}`}`);
    }
    if (grpc) {
      const { checkHealth } = await import('./grpc-health.js');
      return checkHealth(attempt, endpoint, grpc.service ?? '', USER_AGENT);
    }
    const socket = ownSocket(attempt, connect({ ...endpoint, ...resolvedIn(attempt) }));
    await attempt.wait(once(socket, 'connect'), NO_DEADLINE);
    return PASSED;
  });
}

async function overNetwork(
  owner: Scope,
  endpoint: Endpoint,
  timeoutSeconds: number,
  check: (scope: Scope) => Promise<Outcome>,
): Promise<Outcome> {
  await using scope = owner.child('probe-attempt');
  scope.after(timeoutSeconds * 1000, () =>
    scope.end(new Error(`no answer in ${timeoutSeconds} s`)),
  );
  try {
    return await check(scope);
  } catch (error) {
    owner.throwIfAborted();
    if (error instanceof UnreadBody) throw error;
    if (OWN_FAULTS.has((error as NodeJS.ErrnoException).code ?? '')) throw error;
    return failed(`${authorityOf(endpoint)}: ${messageOf(scope.aborted ? scope.reason : error)}`);
  }
}
