import { copyFileSync, readdirSync } from 'node:fs';
import files from 'node:fs/promises';
import { syncBuiltinESMExports } from 'node:module';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test, vi } from 'vitest';
import { loadCheckpoint } from '../src/checkpoint.js';

test.for(['EMFILE', 'EIO', 'EACCES'])(
  '%s is not damage: the start fails, and the file stays',
  async (code) => {
    await using scope = testScope();
    const directory = tempDir(scope);
    const name = 'kubelet_internal_checkpoint';
    copyFileSync(join(import.meta.dirname, 'fixtures/checkpoint-one-entry'), join(directory, name));
    const service = { log: { warn: () => undefined } };
    const failing = vi
      .spyOn(files, 'readFile')
      .mockRejectedValueOnce(Object.assign(new Error(code), { code }));
    syncBuiltinESMExports();
    scope.defer(() => {
      failing.mockRestore();
      syncBuiltinESMExports();
    });
    await expect(loadCheckpoint(service, directory)).rejects.toThrow(
      `cannot read the device checkpoint (${code})`,
    );
    expect(readdirSync(directory)).toEqual([name]);
    expect((await loadCheckpoint(service, directory)).entries).toHaveLength(1);
  },
);
