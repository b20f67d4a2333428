import type { CredentialProvider } from '@caulk/node/credential-providers';
import { decodeBytes } from '@caulk/pod-spec';
import { AuthConfig } from '@caulk/proto/cri';
import { parseDuration } from '@caulk/service';
import * as z from 'zod';
import { type Credential, locationOf } from '../keyring.js';
import type { Account } from './account.js';

export const CACHE_KEY_TYPES = ['Image', 'Registry', 'Global'] as const;

export interface Answer {
  keyring: Credential[];
  cacheKeyType: (typeof CACHE_KEY_TYPES)[number];
  cacheMs: number;
}

const optionalText = z.string().nullish();
const response = z.object({
  kind: z.literal('CredentialProviderResponse'),
  apiVersion: z.string(),
  cacheKeyType: z.enum(CACHE_KEY_TYPES),
  // A provider gives a negative one for credentials that are about to expire.
  cacheDuration: z
    .string()
    .transform((text) => (text.startsWith('-') ? 0 : parseDuration(text)))
    .pipe(z.number())
    .nullish(),
  auth: z
    .record(z.string(), z.object({ username: optionalText, password: optionalText }))
    .nullish(),
});

export function encodeRequest(
  { apiVersion }: CredentialProvider,
  image: string,
  account?: Account,
): string {
  const hasAnnotations = Object.keys(account?.annotations ?? {}).length > 0;
  const request = {
    kind: 'CredentialProviderRequest',
    apiVersion,
    image,
    serviceAccountToken: account?.token,
    serviceAccountAnnotations: hasAnnotations ? account?.annotations : undefined,
  };
  return `${JSON.stringify(request)}\n`;
}

/** Its errors never quote the output. */
export function decodeResponse(
  provider: CredentialProvider,
  output: Buffer,
  account?: Account,
): Answer {
  let json: unknown;
  try {
    json = JSON.parse(decodeBytes(output));
  } catch {
    throw new Error('its output is not JSON');
  }
  const { data, error } = response.safeParse(json);
  if (!data) {
    const field = String(error.issues[0]?.path[0] ?? 'kind');
    throw new Error(`its output is not a CredentialProviderResponse with a valid ${field}`);
  }
  if (data.apiVersion !== provider.apiVersion) {
    throw new Error(`its answer does not have the apiVersion ${provider.apiVersion}`);
  }
  const keyring = Object.entries(data.auth ?? {}).map(([pattern, { username, password }]) => ({
    location: locationOf(pattern),
    auth: AuthConfig.fromPartial({ username: username ?? '', password: password ?? '' }),
  }));
  // One pod's token would be kept for the account's other pods, and past its own end.
  const isShared = provider.tokenAttributes?.cacheType === 'ServiceAccount';
  if (isShared && keyring.some(({ auth }) => auth.password === account?.token)) {
    throw new Error("it gives the pod's token as a password, which needs cacheType: Token");
  }
  const cacheMs = data.cacheDuration ?? provider.defaultCacheDuration;
  return { keyring, cacheKeyType: data.cacheKeyType, cacheMs };
}
