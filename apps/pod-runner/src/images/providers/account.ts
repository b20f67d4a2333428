import type { TokenAttributes } from '@caulk/node/credential-providers';
import { isScheduled, type Pod } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import * as z from 'zod';
import type { Objects } from '../../pod/objects.js';
import { proofOfAccount } from '../pull-records.js';

/** What a provider with `tokenAttributes` is told of a pod's service account. */
export interface Account {
  /** Names the account. */
  proof: string;
  token: string;
  annotations: Record<string, string>;
}

/** The provider is not for this pod, which is no fault. */
export class NotForThisPod extends Error {}

const claims = z.object({
  'kubernetes.io': z.object({ serviceaccount: z.object({ uid: z.string() }) }),
});

/** From the token itself, which may be older than the account that has the name now. */
function accountUidOf(token: string): string {
  try {
    const payload = Buffer.from(token.split('.')[1] ?? '', 'base64url').toString();
    return claims.parse(JSON.parse(payload))['kubernetes.io'].serviceaccount.uid;
  } catch {
    throw new Error("the pod's token names no service account");
  }
}

/** Undefined for a pod that has none, where the provider may be asked without. */
export async function accountOf(
  scope: Scope,
  objects: Objects,
  pod: Pod,
  attributes: TokenAttributes,
): Promise<Account | undefined> {
  const name = isScheduled(pod) ? pod.spec.serviceAccountName : undefined;
  if (!name) {
    if (attributes.requireServiceAccount) throw new NotForThisPod('the pod has no service account');
    return undefined;
  }
  const required = attributes.requiredServiceAccountAnnotationKeys;
  const keys = [...required, ...attributes.optionalServiceAccountAnnotationKeys];
  const found = keys.length > 0 ? await objects.serviceAccountAnnotations(scope, pod, keys) : {};
  const missing = required.find((key) => !Object.hasOwn(found, key));
  if (missing)
    throw new NotForThisPod(`the service account ${name} lacks the annotation ${missing}`);
  const { token } = await objects.token(scope, pod, {
    audience: attributes.serviceAccountTokenAudience,
  });
  const proof = proofOfAccount(pod.metadata.namespace, name, accountUidOf(token));
  return { proof, token, annotations: found };
}
