import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { keyOfObject, ofKind } from '@caulk/pod-spec/objects';
import { testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import { manifestStore } from '../../src/sources/manifests/store.js';
import { Claims } from '../../src/sources/standalone/app/claims.js';
import { declare } from '../../src/sources/standalone/app/declared.js';
import { readState } from '../../src/sources/standalone/app/state.js';
import { planWorkload } from '../../src/sources/standalone/app/workloads/index.js';
import { serviceWithoutBus } from '../manifests/service.js';

test('format 1 of the objects, their records and the bindings opens whole', async () => {
  await using scope = testScope();
  const service = serviceWithoutBus(scope);
  const { stateDir, env } = service;
  await env.disk.makeDirectory(join(stateDir, 'volumes'));
  for (const [name, to] of [
    ['manifests', '.'],
    ['objects', '.'],
    ['bindings', 'volumes'],
  ])
    copyFileSync(
      new URL(`fixtures/v1/${name}.json`, import.meta.url),
      join(stateDir, to, `${name}.json`),
    );

  const [{ path: origin, objects }] = (await manifestStore(service).read()).files;
  const stored = await readState(service);
  const directory = { pods: [], objects: objects.map((object) => ({ object, origin })) };
  const { records, problems } = declare(directory, stored.objects, '10.96.0.0/16', Date.now());
  expect({ records, problems }).toEqual({ records: stored.objects, problems: [] });

  // The Job has run, and its pod has expired.
  const [job] = ofKind(objects, 'Job');
  const record = records[keyOfObject(job)];
  expect(planWorkload(job, { now: Date.now(), record, pods: [] })).toMatchObject({
    pods: [],
    record,
  });

  const claims = new Claims(
    { context: { service }, runs: { records: [] }, waiters: new Map() },
    () => undefined,
  );
  expect(await claims.list(scope)).toEqual([
    { namespace: 'default', name: 'files', volume: 'disk', state: 'kept' },
  ]);
});
