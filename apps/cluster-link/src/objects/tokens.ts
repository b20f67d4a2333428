import { serviceAccountAnnotations, serviceAccountToken } from '@caulk/contracts';
import { type ApiObject, apiPath } from '@caulk/kube-api';
import { type Scope, ScopedMap } from '@caulk/scope';
import { despiteAuthorizerLag } from '../authorizer-lag.js';
import type { Context } from '../context.js';
import type { BoundPods } from '../pods/bound-pods.js';

const DEFAULT_SECONDS = 3_600;
const MAX_AGE_MS = 24 * 3_600_000;
const RETRY_MS = 10_000;

interface Token {
  token: string;
  renewAt: number;
  expiresAt: number;
}

interface TokenRequest {
  spec: { expirationSeconds: number };
  status: { token: string };
}

/** Service account tokens. Each is kept for as long as its pod. */
export function answerTokens({ api, bus, scope }: Context, pods: BoundPods): void {
  const { clock } = scope;
  const tokens = new ScopedMap<string, Token>();

  const request = async (call: Scope, path: string, spec: object): Promise<Token> => {
    const answer = await despiteAuthorizerLag(call, (attempt) =>
      api.create<TokenRequest>(attempt, path, { spec }),
    );
    // By this machine's clock, which may differ from the server's.
    const [now, lifeMs] = [clock.now(), answer.spec.expirationSeconds * 1000];
    const renewAt = now + Math.min(lifeMs * 0.8, MAX_AGE_MS);
    return { token: answer.status.token, renewAt, expiresAt: now + lifeMs };
  };

  // The Node authorizer allows no watch of a service account.
  bus.handle(scope, serviceAccountAnnotations, async ({ podUid, keys }, call) => {
    const { metadata, spec } = pods.withUid(podUid).pod;
    const path = apiPath`/api/v1/namespaces/${metadata.namespace}/serviceaccounts/${spec.serviceAccountName ?? 'default'}`;
    const account = await despiteAuthorizerLag(call, (attempt) =>
      api.get<ApiObject>(attempt, path),
    );
    const all = Object.entries(account.metadata.annotations ?? {});
    return { annotations: Object.fromEntries(all.filter(([key]) => keys.includes(key))) };
  });

  bus.handle(scope, serviceAccountToken, async (asked, call) => {
    const { podUid: uid, audience, expirationSeconds = DEFAULT_SECONDS } = asked;
    const { pod, scope: podScope } = pods.withUid(uid);
    const key = JSON.stringify([uid, audience ?? '', expirationSeconds]);
    const old = tokens.get(key);
    if (old && clock.now() < old.renewAt) return old;
    const { name, namespace } = pod.metadata;
    const account = pod.spec.serviceAccountName ?? 'default';
    try {
      const path = apiPath`/api/v1/namespaces/${namespace}/serviceaccounts/${account}/token`;
      const fresh = await request(call, path, {
        audiences: audience ? [audience] : [],
        expirationSeconds,
        boundObjectRef: { apiVersion: 'v1', kind: 'Pod', name, uid },
      });
      tokens.set(podScope, key, fresh);
      return fresh;
    } catch (error) {
      if (!old || old.expiresAt <= clock.now()) throw error;
      return { ...old, renewAt: clock.now() + RETRY_MS };
    }
  });
}
