import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { ownServer, type Scope } from '@caulk/scope';
import { REPOSITORY } from '../repository.js';
import { runOk } from './process.js';

interface Locked {
  name?: string;
  version: string;
  integrity?: string;
}

/**
 * A registry on loopback with the packages of package-lock.json, from npm's cache, so that a real
 * `npm ci` works in a sandbox. Resolves to its URL.
 */
export async function startNpmMirror(scope: Scope): Promise<string> {
  const cache = (await runOk(scope, 'npm', ['config', 'get', 'cache'])).trim();
  const pages = new Map<string, () => Promise<Buffer | string>>();
  const server = ownServer(
    scope,
    createServer((request, response) => {
      const page = pages.get(decodeURIComponent(request.url ?? '').slice(1));
      (page?.() ?? Promise.reject(new Error('it is not in package-lock.json'))).then(
        (body) => response.end(body),
        (error: unknown) => response.writeHead(404).end(JSON.stringify({ error: String(error) })),
      );
    }),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;

  for (const [name, copies] of lockedPackages()) {
    const versions: Record<string, object> = {};
    for (const copy of copies) {
      const { version, integrity = '' } = copy;
      const path = `${name}/-/${name.replace(/^.*\//, '')}-${version}.tgz`;
      versions[version] = { ...copy, name, dist: { integrity, tarball: url + path } };
      pages.set(path, () => readCached(cache, integrity));
    }
    pages.set(name, () => Promise.resolve(JSON.stringify({ name, versions, 'dist-tags': {} })));
  }
  return url;
}

function lockedPackages(): Map<string, Locked[]> {
  const lockFile = readFileSync(join(REPOSITORY, 'package-lock.json'), 'utf8');
  const { packages } = JSON.parse(lockFile) as { packages: Record<string, Locked> };
  const byName = new Map<string, Locked[]>();
  for (const [place, copy] of Object.entries(packages)) {
    const name = copy.name ?? place.replace(/^.*node_modules\//, '');
    if (copy.integrity) byName.set(name, [...(byName.get(name) ?? []), copy]);
  }
  return byName;
}

/** npm keeps each download under its digest. */
async function readCached(cache: string, integrity: string): Promise<Buffer> {
  const [algorithm = '', digest = ''] = integrity.split('-');
  const hex = Buffer.from(digest, 'base64').toString('hex');
  const name = join(hex.slice(0, 2), hex.slice(2, 4), hex.slice(4));
  const file = join(cache, '_cacache/content-v2', algorithm, name);
  if (!existsSync(file)) throw new Error("npm's cache lacks it: run `npm ci` to fill the cache");
  return readFile(file);
}
