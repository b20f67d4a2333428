import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import { addDisk } from '@caulk/tools/csi';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { ensureFileSystem } from '../src/local/format.js';

async function diskWith(scope) {
  const { device } = await addDisk(scope);
  const stateDir = tempDir(scope);
  const wish = { readOnly: false, volume: { name: 'pv' } };
  const attempt = { scope, settling: scope, wish, awaiting: () => undefined };
  return {
    device,
    stateDir,
    format: (fsType = 'ext4') =>
      ensureFileSystem({ env: realEnv, service: { stateDir } }, attempt, device, fsType),
    scribble: () =>
      execFileSync('dd', [`of=${device}`, 'bs=1M', 'seek=15', 'conv=fsync', 'status=none'], {
        input: 'x',
      }),
    uuid: () => execFileSync('blkid', ['-p', '-s', 'UUID', '-o', 'value', device]).toString(),
  };
}

test('a format that the agent did not live to finish is done again, and only once', async () => {
  await using scope = testScope();
  const { device, stateDir, format, scribble, uuid } = await diskWith(scope);
  const fixture = readFileSync(join(import.meta.dirname, 'fixtures/formatting-v1.json'), 'utf8');
  const record = join(stateDir, 'formatting-pv.json');
  scribble();
  writeFileSync(record, fixture);
  await expect(format()).rejects.toThrow('has data but no file system');

  writeFileSync(record, fixture.replace('/dev/DEVICE', device));
  await format();
  const first = uuid();
  writeFileSync(record, fixture.replace('/dev/DEVICE', device));
  await format();
  expect([uuid(), readdirSync(stateDir)]).toEqual([first, []]);
});

test('a format that has failed excuses no data that comes later', async () => {
  await using scope = testScope();
  const { format, scribble } = await diskWith(scope);
  await expect(format('../x')).rejects.toThrow("is not a file system's type");
  await expect(format('unheard')).rejects.toThrow('mkfs.unheard program is not on the PATH');
  scribble();
  await expect(format()).rejects.toThrow('has data but no file system');
});
