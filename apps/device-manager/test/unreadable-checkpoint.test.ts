import { copyFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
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
    const read = vi
      .fn(realEnv.disk.read)
      .mockRejectedValueOnce(Object.assign(new Error(code), { code }));
    const service = { env: { ...realEnv, disk: { ...realEnv.disk, read } } };
    await expect(loadCheckpoint(service, directory)).rejects.toThrow(
      `cannot read the device checkpoint (${code})`,
    );
    expect(readdirSync(directory)).toEqual([name]);
    expect((await loadCheckpoint(service, directory)).entries).toHaveLength(1);
  },
);
