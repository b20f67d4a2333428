import { AuthConfig } from '@caulk/proto/cri';
import * as z from 'zod';

export interface Credential {
  /** A host, perhaps with `*` in its parts, a port and the start of a path. */
  location: string;
  auth: AuthConfig;
}

const DEFAULT_REGISTRY = 'docker.io';
const DEFAULT_REGISTRY_INDEX = 'index.docker.io';

const optionalText = z.string().nullish();
const entries = z.record(
  z.string(),
  z.object({
    auth: optionalText,
    username: optionalText,
    password: optionalText,
    identitytoken: optionalText,
  }),
);
const dockerConfig = z.object({ auths: entries.nullish() });

/** Reads Docker's `config.json`, or the older `.dockercfg`. Its errors never quote the text. */
export function parseCredentials(text: string, format: 'config.json' | '.dockercfg'): Credential[] {
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch {
    throw new Error('it is not JSON');
  }
  const parsed = dockerConfig.safeParse(format === '.dockercfg' ? { auths: json } : json);
  if (!parsed.success) throw new Error('it is not in the form that `docker login` writes');
  return Object.entries(parsed.data.auths ?? {}).flatMap(([key, entry]) => {
    const pair = entry.auth
      ? /^([^:]*):(.*)$/s.exec(Buffer.from(entry.auth, 'base64').toString())
      : undefined;
    if (pair === null)
      throw new Error(`the auth of ${JSON.stringify(key)} is not USER:PASSWORD in base64`);
    const username = pair?.[1] ?? entry.username ?? '';
    const password = pair?.[2] ?? entry.password ?? '';
    const identityToken = entry.identitytoken ?? '';
    if (!username && !password && !identityToken) return [];
    // containerd prefers a user name to a token, and `docker login` writes a dummy one beside it.
    const auth = identityToken && !password ? { identityToken } : { username, password };
    return [{ location: locationOf(key), auth: AuthConfig.fromPartial(auth) }];
  });
}

export function locationOf(key: string): string {
  return key
    .replace(/^https?:\/\//, '')
    .replace(/^([^/]*)\/v[12]\//, '$1/')
    .replace(/^([^/]*)\/$/, '$1');
}

/** The credentials to try for a repository, the most specific first. */
export function credentialsFor(repository: string, keyring: readonly Credential[]): AuthConfig[] {
  const target = split(qualified(repository));
  let matches = keyring.filter(({ location }) => covers(split(location), target));
  if (matches.length === 0 && target.host === DEFAULT_REGISTRY) {
    matches = keyring.filter(({ location }) => location === DEFAULT_REGISTRY_INDEX);
  }
  return matches
    .sort((a, b) => Number(a.location < b.location) - Number(a.location > b.location))
    .map(({ auth }) => auth);
}

/** Whether a location, such as `*.example.com/team`, stands for the repository. */
export function matchesImage(location: string, repository: string): boolean {
  return covers(split(locationOf(location)), split(qualified(repository)));
}

/** With the registry that the runtime will assume. */
export function qualified(repository: string): string {
  const [first = '', ...rest] = repository.split('/');
  const hasHost = rest.length > 0 && (/[.:A-Z]/.test(first) || first === 'localhost');
  if (hasHost && first !== DEFAULT_REGISTRY && first !== DEFAULT_REGISTRY_INDEX) return repository;
  const path = hasHost ? rest : [first, ...rest];
  return [DEFAULT_REGISTRY, ...(path.length === 1 ? ['library'] : []), ...path].join('/');
}

interface Location {
  host: string;
  port: string;
  path: string;
}

function split(location: string): Location {
  const [, host = '', port = '', path = ''] = /^([^/]*?)(?::(\d+))?(\/.*)?$/s.exec(location) ?? [];
  return { host, port, path };
}

function covers(pattern: Location, target: Location): boolean {
  // A `*` stands for one part of a host name, or a piece of one, and never for a dot.
  const host = pattern.host.replace(/[^\w*-]/g, '\\$&').replace(/\*+/g, '[^.]*');
  return (
    pattern.port === target.port &&
    target.path.startsWith(pattern.path) &&
    new RegExp(`^${host}$`).test(target.host)
  );
}
