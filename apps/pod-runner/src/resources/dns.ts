import { readFile } from 'node:fs/promises';
import type { DNSConfig } from '@caulk/proto/cri';
import { messageOf } from '@caulk/scope';
import type { Config } from '@caulk/service';
import { parseResolvConf } from '../cri/dns.js';
import { hasCode, onHost } from '../host/system/files.js';

const NODE_FILE = '/etc/resolv.conf';
/** systemd-resolved listens on the node's loopback, where no pod can reach it. */
const STUB_SERVERS = new Set(['127.0.0.53', '127.0.0.54']);
const UPSTREAM_FILE = '/run/systemd/resolve/resolv.conf';

async function read(hostRoot: string, path: string): Promise<DNSConfig> {
  try {
    return parseResolvConf(path && (await readFile(await onHost(hostRoot, path), 'utf8')));
  } catch (cause) {
    throw new Error(`cannot read ${path} (${messageOf(cause)}): check resolvConf`, { cause });
  }
}

/** The settings that pods' own start from. */
export async function readNodeDns({ hostRoot, resolvConf }: Config): Promise<DNSConfig> {
  const own = await read(hostRoot, resolvConf ?? NODE_FILE);
  if (resolvConf !== undefined || !own.servers.some((ip) => STUB_SERVERS.has(ip))) return own;
  return read(hostRoot, UPSTREAM_FILE).catch((error: unknown) => {
    if (hasCode((error as Error).cause, 'ENOENT')) return own;
    throw error;
  });
}
