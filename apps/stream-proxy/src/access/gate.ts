import type { IncomingMessage } from 'node:http';
import { type PeerCertificate, TLSSocket } from 'node:tls';
import type { Scope } from '@caulk/scope';
import { HttpError } from '../http/errors.js';

export interface User {
  name: string;
  groups: string[];
  uid?: string;
  extra?: Record<string, string[]>;
}

/** A right on this node, in the terms of a SubjectAccessReview for the resource `nodes`. */
export interface Right {
  verb: string;
  subresource: string;
}

/** Resolves to the token's user, or to undefined if the token is not good. */
export type TokenAuthenticator = (scope: Scope, token: string) => Promise<User | undefined>;
export type Authorizer = (scope: Scope, user: User, right: Right) => Promise<boolean>;

export interface AccessPolicy {
  anonymous: boolean;
  /** Without it, every bearer token is refused. */
  authenticateToken?: TokenAuthenticator | undefined;
  authorize: Authorizer;
}

const AUTHENTICATED = 'system:authenticated';
const ANONYMOUS: User = { name: 'system:anonymous', groups: ['system:unauthenticated'] };

/** Throws 401 unless the request is someone's. Anonymous access never rescues a bad credential. */
export async function authenticate(
  scope: Scope,
  policy: AccessPolicy,
  request: IncomingMessage,
): Promise<User> {
  const { socket } = request;
  if (!(socket instanceof TLSSocket)) throw new HttpError(401, 'Unauthorized');
  const certificate = socket.getPeerCertificate() as Partial<PeerCertificate> | null;
  const { authorization } = request.headers;
  const token = /^bearer +(\S+)$/i.exec(authorization ?? '')?.[1];
  const user =
    (socket.authorized && certificate ? userOf(certificate) : undefined) ??
    (token === undefined ? undefined : await policy.authenticateToken?.(scope, token));
  if (user) return { ...user, groups: [...new Set([...user.groups, AUTHENTICATED])] };
  if (policy.anonymous && !certificate?.raw && token === undefined) return ANONYMOUS;
  throw new HttpError(401, 'Unauthorized');
}

/** Throws 403 unless the user has the verb on one of the subresources. */
export async function authorize(
  scope: Scope,
  policy: AccessPolicy,
  user: User,
  verb: string,
  subresources: readonly string[],
): Promise<void> {
  for (const subresource of subresources) {
    if (await policy.authorize(scope, user, { verb, subresource })) return;
  }
  throw new HttpError(
    403,
    `Forbidden (user=${user.name}, verb=${verb}, resource=nodes, subresource(s)=[${subresources.join(' ')}])`,
  );
}

function userOf({ subject, valid_to: validTo = '' }: Partial<PeerCertificate>): User | undefined {
  const all = (value: string | string[] | undefined): string[] => [value ?? []].flat();
  const name = all(subject?.CN).at(-1);
  // A connection can outlast the certificate that opened it.
  return name && Date.now() <= Date.parse(validTo) ? { name, groups: all(subject?.O) } : undefined;
}
