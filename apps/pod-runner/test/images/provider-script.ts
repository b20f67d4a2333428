import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { tempDir } from '@caulk/tools/lab';

export const API = 'credentialprovider.kubelet.k8s.io/v1';

/** Shell that prints a response. Variables in it are expanded. */
export const answering = (auth, more = {}) =>
  `cat <<END\n${JSON.stringify({ apiVersion: API, kind: 'CredentialProviderResponse', cacheKeyType: 'Image', auth, ...more })}\nEND`;

/** Each provider is a script, which has its request in `$REQUEST`, and fields of the config. */
export function writeProviders(scope, providers) {
  const directory = tempDir(scope);
  const list = Object.entries(providers).map(([name, { script, ...fields }]) => {
    const text = `#!/bin/sh\nREQUEST=$(cat)\necho "$REQUEST" >> "$0.requests"\n${script}\n`;
    writeFileSync(join(directory, name), text, { mode: 0o755 });
    return {
      name,
      apiVersion: API,
      matchImages: ['*.test'],
      defaultCacheDuration: '1h',
      ...fields,
    };
  });
  const file = join(directory, 'providers.json');
  const head = { apiVersion: 'kubelet.config.k8s.io/v1', kind: 'CredentialProviderConfig' };
  writeFileSync(file, JSON.stringify({ ...head, providers: list }));
  return {
    directory,
    settings: { imageCredentialProviderConfig: file, imageCredentialProviderBinDir: directory },
    args: [
      `--image-credential-provider-config=${file}`,
      `--image-credential-provider-bin-dir=${directory}`,
    ],
    requestsTo(name) {
      const path = join(directory, `${name}.requests`);
      const lines = existsSync(path) ? readFileSync(path, 'utf8').split('\n') : [];
      return lines.filter(Boolean).map((line) => JSON.parse(line));
    },
  };
}
