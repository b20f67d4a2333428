import {
  objectVersionsSnapshot,
  readObject,
  readResourceClaim,
  readVolumeSecret,
  serviceAccountToken,
  serviceVariables,
} from '@caulk/contracts';
import { CONFIDENTIAL, SECRET } from '../../cluster/catalogue.js';
import type { Link } from './link.js';

const TOKEN_MS = 600_000;

/** The cluster has one Secret, which never changes. */
export function answerObjects({ scope, bus, cluster, answer, podWith }: Link): void {
  bus.shareKeyed(scope, objectVersionsSnapshot, {
    rest: () => ({}),
    keys: () => [SECRET.ref.name],
    entry: () => ({ kind: 'Secret' as const, ...SECRET.ref, version: '1' }),
  });
  const base64 = { key: Buffer.from(SECRET.key).toString('base64') };
  bus.handle(scope, readObject, () => ({ object: { version: '1', text: {}, base64 } }));
  bus.handle(scope, serviceVariables, () => ({
    variables: [{ name: 'KUBERNETES_SERVICE_HOST', value: '10.96.0.1' }],
  }));
  answer(readVolumeSecret, () => ({ data: { key: SECRET.key } }));
  answer(serviceAccountToken, ({ podUid }) => {
    const now = scope.clock.now();
    const token = `${CONFIDENTIAL}-token-of-${podWith(podUid).spec.id}`;
    return { token, renewAt: now + 0.8 * TOKEN_MS, expiresAt: now + TOKEN_MS };
  });
  answer(readResourceClaim, ({ name }) => {
    const claim = cluster.claims.get(name);
    if (!claim) throw new Error(`there is no ResourceClaim ${name}`);
    return claim;
  });
}
