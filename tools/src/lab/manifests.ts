import { mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

export interface Manifests {
  readonly manifestDir: string;
  /** Saves in one step, and returns the path. A name with no extension gets `.yaml`. */
  writeManifest: (name: string, manifest: object | string) => string;
  removeManifest: (name: string) => void;
}

export function manifestsIn(manifestDir: string): Manifests {
  mkdirSync(manifestDir, { recursive: true });
  const pathOf = (name: string): string =>
    join(manifestDir, name.includes('.') ? name : `${name}.yaml`);
  return {
    manifestDir,
    writeManifest(name, manifest) {
      const draft = `${manifestDir}.draft`;
      writeFileSync(draft, typeof manifest === 'string' ? manifest : JSON.stringify(manifest));
      renameSync(draft, pathOf(name));
      return pathOf(name);
    },
    removeManifest: (name) => rmSync(pathOf(name)),
  };
}
