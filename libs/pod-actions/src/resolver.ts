// Node's own lookup calls getaddrinfo on one of two shared threads, and cannot be cancelled. So one
// name that nobody answers would hold up all others. These are the rules of the kubelet's resolver.
import { Resolver } from 'node:dns/promises';
import { existsSync, readFileSync } from 'node:fs';
import { isIP, type LookupFunction } from 'node:net';
import { hostname } from 'node:os';
import { NO_DEADLINE, type Scope } from '@caulk/scope';

const LOOPBACK = ['127.0.0.1', '::1'];
const NO_ADDRESS = new Set(['ENOTFOUND', 'ENODATA', 'EBADNAME']);

/** Options for a dial, whose lookup then ends with `scope`. */
export function resolvedIn(scope: Scope): { lookup: LookupFunction; autoSelectFamily: true } {
  const lookup: LookupFunction = (host, _options, done) => {
    resolve(scope, host.toLowerCase()).then(
      (found) =>
        done(
          null,
          found.map((address) => ({ address, family: isIP(address) })),
        ),
      (error: unknown) => done(error as Error, []),
    );
  };
  return { lookup, autoSelectFamily: true };
}

async function resolve(owner: Scope, host: string): Promise<string[]> {
  const bare = host.replace(/\.$/, '');
  const listed = linesOf('/etc/hosts').flatMap(([address = '', ...names]) =>
    isIP(address) && names.some((name) => name === bare || name === `${bare}.`) ? [address] : [],
  );
  if (listed.length > 0) return listed;
  if (/(^|\.)localhost$/.test(bare)) return LOOPBACK;

  await using scope = owner.child('lookup', host);
  const resolver = new Resolver();
  scope.defer(() => resolver.cancel(), 'resolver');
  let cause = 'no such host';
  const nothing = ({ code = '' }: NodeJS.ErrnoException): string[] => {
    if (!NO_ADDRESS.has(code)) cause = `the name server fails with ${code}`;
    return [];
  };
  for (const name of bare === host ? searchList(host) : [bare]) {
    const asked = [resolver.resolve4(name).catch(nothing), resolver.resolve6(name).catch(nothing)];
    const found = (await scope.wait(Promise.all(asked), NO_DEADLINE)).flat();
    if (found.length > 0) return found;
  }
  throw new Error(`cannot look up ${host}: ${cause}`);
}

/** The names to ask for, in order. */
function searchList(host: string): string[] {
  let domains = /(?<=\.).+/.exec(hostname())?.slice(0, 1) ?? [];
  let ndots = 1;
  for (const [key, ...values] of linesOf('/etc/resolv.conf')) {
    if (key === 'search' || key === 'domain') domains = values.filter((each) => each !== '.');
    if (key === 'options') ndots = Number(/\bndots:(\d+)/.exec(values.join())?.[1] ?? ndots);
  }
  const searched = domains.map((domain) => `${host}.${domain}`);
  return host.split('.').length > ndots ? [host, ...searched] : [...searched, host];
}

/** Each line's words. It blocks, so that a busy disk's threads cannot fail a probe either. */
function linesOf(path: string): string[][] {
  const text = existsSync(path) ? readFileSync(path, 'utf8').toLowerCase() : '';
  return text.split('\n').map((line) => line.replace(/#.*/, '').match(/\S+/g) ?? []);
}
