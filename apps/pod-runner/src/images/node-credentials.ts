import { join } from 'node:path';
import type { Disk } from '@caulk/env';
import { decodeBytes } from '@caulk/pod-spec';
import { messageOf } from '@caulk/scope';
import { type Credential, parseCredentials } from './keyring.js';

export interface NodeCredentials {
  keyring: Credential[];
  /** What may explain a refused pull. */
  notes: string[];
}

/** Where the kubelet looks, in its order. */
export function credentialPaths(rootDir: string, workingDir: string, home: string): string[] {
  return [
    ...[rootDir, workingDir, join(home, '.docker'), '/.docker'].map((dir) =>
      join(dir, 'config.json'),
    ),
    ...[rootDir, workingDir, home, '/'].map((dir) => join(dir, '.dockercfg')),
  ];
}

/** The first file that can be read counts, and it alone. */
export async function readNodeCredentials(disk: Disk, paths: string[]): Promise<NodeCredentials> {
  const notes: string[] = [];
  for (const path of paths) {
    try {
      const content = await disk.read(path);
      if (!content) continue;
      const text = decodeBytes(content);
      const keyring = parseCredentials(
        text,
        path.endsWith('.dockercfg') ? '.dockercfg' : 'config.json',
      );
      if (/"(credsStore|credHelpers)"/.test(text)) {
        notes.push(
          `the credential helpers in ${path} are not used: put the credentials in its auths`,
        );
      }
      return { keyring, notes };
    } catch (error) {
      notes.push(`${path} was passed over: ${messageOf(error)}`);
    }
  }
  return { keyring: [], notes };
}
