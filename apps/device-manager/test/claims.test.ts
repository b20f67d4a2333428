import { mkdirSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect, status } from '@caulk/grpc';
import { PodResourcesListerClient } from '@caulk/proto/podresources';
import { testScope } from '@caulk/scope/testing';
import { DRA_DRIVER } from '@caulk/tools/dra';
import { expect, test } from 'vitest';
import { decodeClaims, encodeClaims } from '../src/claims/checkpoint-format.js';
import { heard, latch, startClaimsNode } from './support/claims.js';

const PREPARED = { outcome: 'prepared' };
const waiting = (pattern) => ({ outcome: 'waiting', message: expect.stringMatching(pattern) });

test("the kubelet's checkpoint is read, and written back byte for byte", () => {
  const text = readFileSync(
    join(import.meta.dirname, 'fixtures/dra-checkpoint-kubelet-1.34'),
    'utf8',
  );
  const records = decodeClaims(text);
  const shared = records.find(({ claim }) => claim.name === 'gpu-1');
  expect(shared.pods.size).toBe(2);
  expect(shared.parts.get(DRA_DRIVER).devices[1]).toEqual({
    driver: DRA_DRIVER,
    pool: 'pool',
    device: 'gpu-1-b',
    requests: ['b'],
    cdiDevices: ['caulk.test/gpu=gpu-1-b'],
  });
  expect(encodeClaims(records)).toBe(text);
  expect(JSON.parse(encodeClaims([])).Checksum).toBe(2361995144);
  expect(() => decodeClaims(text.replace('gpu-1', 'gpu-2'))).toThrow('checksum');

  // As the kubelet leaves it after a second prepare.
  const { devices } = shared.parts.get(DRA_DRIVER);
  devices.push(...devices);
  expect(encodeClaims(decodeClaims(encodeClaims(records)))).toBe(text);
});

test('a shared claim is prepared once, and unprepared after its last pod', async () => {
  await using scope = testScope();
  const node = await startClaimsNode(scope);
  const devices = () => [{ cdiDeviceIds: ['a.io/gpu=0'] }, { deviceName: 'other' }];
  const driver = await node.driver({ devices, version: 'v1beta1' });
  const events = await node.recordEvents();
  const [a, b] = [node.user('shared'), node.user('shared')];
  const { hold, open } = latch();
  driver.inject('prepare', { hold });
  const replies = Promise.all([a.prepare(), b.prepare(), a.prepare()]);
  await expect.poll(() => driver.requests).toHaveLength(1);
  // The record is on disk before the driver hears of the claim.
  expect(node.stored()).toMatchObject([{ DriverState: { [DRA_DRIVER]: { Devices: null } } }]);
  open();
  expect(await replies).toMatchObject([PREPARED, PREPARED, PREPARED]);

  await using api = connect(
    scope,
    PodResourcesListerClient,
    join(node.rootDir, 'pod-resources/kubelet.sock'),
  );
  const { podResources } = await api.call('get', { podName: b.pod.name, podNamespace: 'default' });
  expect(podResources.containers[0].dynamicResources).toMatchObject([
    {
      claimName: 'shared',
      claimResources: [
        { driverName: DRA_DRIVER, deviceName: 'shared', cdiDevices: [{ name: 'a.io/gpu=0' }] },
        { deviceName: 'other', cdiDevices: [] },
      ],
    },
  ]);
  const metrics = await node.metrics();
  expect(metrics).toContain('dra_resource_claims_in_use{driver_name="<any>"} 1');
  expect(metrics).toContain(
    `dra_grpc_operations_duration_seconds_count{driver_name="${DRA_DRIVER}",method_name="/k8s.io.kubelet.pkg.apis.dra.v1beta1.DRAPlugin/NodePrepareResources",grpc_status_code="OK"} 1`,
  );

  expect(await a.end()).toEqual([]);
  expect(node.stored()[0].PodUIDs).toEqual({ [b.pod.uid]: {} });
  expect(driver.holds).toEqual(['shared']);
  expect(await b.end()).toEqual([]);
  expect(heard(driver)).toEqual(['prepare shared', 'unprepare shared']);
  expect([node.stored(), await node.claims()]).toEqual([[], []]);
  await expect
    .poll(() => events.map(({ name }) => name))
    .toEqual(['claim-prepared', 'claim-unprepared']);
});

test('a pod does not join a claim that is being unprepared, and removes only its own reference', async () => {
  await using scope = testScope();
  const node = await startClaimsNode(scope);
  const driver = await node.driver();
  const [first, never] = [node.user('c'), node.user('c', 'missing')];
  node.api.claims.delete('missing');
  await first.prepare();
  expect(await never.prepare()).toEqual(waiting(/fetch ResourceClaim missing: not found/));
  expect(await never.end()).toEqual([]);
  expect(heard(driver)).toEqual(['prepare c']);

  const { hold, open } = latch();
  driver.inject('unprepare', { hold });
  const ended = first.end();
  await expect.poll(() => heard(driver)).toContain('unprepare c');
  const next = node.user('c');
  expect(await next.prepare()).toEqual(waiting(/is being unprepared/));
  expect(await node.claims()).toMatchObject([
    {
      state: 'unpreparing',
      pods: [first.pod],
      message: expect.stringMatching(/to answer NodeUnp/),
    },
    { state: 'waiting', pods: [next.pod], message: expect.stringMatching(/being unprepared/) },
  ]);
  open();
  expect(await ended).toEqual([]);
  expect(await next.prepare()).toMatchObject(PREPARED);
  expect([driver.holds, driver.overlaps]).toEqual([['c'], []]);
});

test('late messages change nothing, and an undo waits for the prepare before it', async () => {
  await using scope = testScope();
  const node = await startClaimsNode(scope);
  const driver = await node.driver();
  const slow = node.user('slow');
  const prepare = latch();
  driver.inject('prepare', prepare, 1);
  const reply = slow.prepare();
  await expect.poll(() => heard(driver)).toEqual(['prepare slow']);
  expect(await slow.unprepare()).toEqual([expect.stringMatching(/has stopped/)]);
  const ended = slow.end();
  await expect.poll(node.claims).toMatchObject([{ state: 'unpreparing' }]);
  prepare.open();
  expect([await reply, await ended]).toEqual([waiting(/does not list/), []]);
  expect(await slow.prepare()).toEqual(waiting(/does not list/));

  // This one ends while its claim is being read.
  const brief = node.user('brief');
  node.api.beforeRead = brief.end;
  expect(await brief.prepare()).toEqual(waiting(/does not list/));
  expect(heard(driver)).toEqual(['prepare slow', 'unprepare slow']);
  expect([driver.holds, driver.overlaps, await node.claims()]).toEqual([[], [], []]);
});

test('a claim that a pod may not use is refused by name, and no driver is called', async () => {
  await using scope = testScope();
  const node = await startClaimsNode(scope);
  const driver = await node.driver();
  const holder = node.user('c');
  await holder.prepare();
  const user = node.user('fine', 'c');
  const claim = node.api.claims.get('c');
  for (const [change, pattern] of [
    [{ allocation: undefined }, /c is not allocated/],
    [{ reservedFor: [] }, /not allowed to use ResourceClaim c/],
    [{ uid: 'new' }, /same name c and different UID/],
    [{ allocation: [{ driver: DRA_DRIVER, pool: 'pool', device: 'other' }] }, /allocated anew/],
  ]) {
    node.api.claims.set('c', { ...claim, ...change });
    expect(await user.prepare()).toEqual(waiting(pattern));
  }
  expect(await user.prepare({ generated: true })).toEqual(waiting(/pod is not owner/));
  expect(heard(driver)).toEqual(['prepare c']);
  expect(node.stored()).toMatchObject([{ ClaimName: 'c' }]);

  node.claim('no-devices', []);
  const empty = node.user('no-devices');
  expect(await empty.prepare()).toEqual({
    ...PREPARED,
    claims: [{ name: 'no-devices', devices: [] }],
  });
  expect([await empty.end(), node.stored().length]).toEqual([[], 1]);
});

test('whatever a driver answers, what it may hold is undone, and nothing is left', async () => {
  await using scope = testScope();
  const node = await startClaimsNode(scope);
  const devices = ({ name }) => [{ cdiDeviceIds: [name === 'bad-id' ? 'gpu0' : 'a.io/gpu=0'] }];
  const driver = await node.driver({ devices });
  const warm = node.user('bad-id');
  expect(await warm.prepare()).toEqual(waiting(/"gpu0" is not VENDOR\/CLASS=NAME/));
  await warm.end();
  await expect.poll(() => driver.connections).toBe(0);
  await using _ = await node.checkLeaks();
  for (const [fault, pattern] of [
    [{ code: status.UNAVAILABLE }, /UNAVAILABLE: an injected fault/],
    [{ error: 'no such device' }, /failed for ResourceClaim c: no such device/],
    [{ lie: 'no result' }, /skipped ResourceClaim c/],
    [{ lie: 'unknown claim' }, /unknown claim UID "not-c-uid"/],
  ]) {
    const user = node.user('c');
    driver.inject('prepare', { ...fault, takesEffect: true }, 1);
    driver.inject('unprepare', fault, 1);
    expect(await user.prepare()).toEqual(waiting(pattern));
    expect(driver.holds).toEqual(['c']);
    expect(await user.end()).toEqual([]);
    expect([driver.holds, node.stored()]).toEqual([[], []]);
  }
  await expect.poll(() => driver.connections).toBe(0);
});

test('a driver that hangs or comes late holds up only its own pods', async () => {
  await using scope = testScope();
  const node = await startClaimsNode(scope);
  const driver = await node.driver();
  node.claim('stuck', ['slow.io']);
  const [both, other] = [node.user('shared', 'stuck'), node.user('shared')];
  expect(await both.prepare()).toEqual(waiting(/DRA driver slow.io is not registered/));
  const slow = await node.driver({ name: 'slow.io' });
  const { hold, open } = latch();
  slow.inject('prepare', { hold });
  const reply = both.prepare();
  await expect.poll(() => heard(slow)).toEqual(['prepare stuck']);
  expect(await other.prepare()).toMatchObject(PREPARED);
  expect(await other.end()).toEqual([]);
  const ended = both.end();
  await expect.poll(() => driver.holds).toEqual([]);
  await expect.poll(node.claims).toMatchObject([{ name: 'stuck', state: 'unpreparing' }]);
  open();
  await reply;
  expect([await ended, slow.holds]).toEqual([[], []]);
});

test('after a restart, only a new sandbox prepares again, and the sweep waits for the sources', async () => {
  await using scope = testScope();
  const node = await startClaimsNode(scope);
  const driver = await node.driver();
  const users = ['kept', 'gone', 'unadmitted', 'foreign'].map((name) => node.user(name));
  const [kept, , unadmitted, foreign] = users;
  for (const user of users) await user.prepare();
  driver.requests.length = 0;
  await node.restartWithDrivers(() => {
    for (const user of users.slice(1)) user.finish();
    node.runs.foreignPodUids = [foreign.pod.uid];
    Object.assign(node.api, { listed: false, sweeps: 0, unfinished: [unadmitted.pod.uid] });
    node.api.beforeRead = () => Promise.reject(new Error('the API server is away'));
  });
  expect(await kept.prepare({ running: true })).toMatchObject({
    claims: [{ name: 'kept', devices: [{ device: 'kept' }] }],
  });
  await expect.poll(() => node.api.sweeps).toBeGreaterThan(1);
  expect(heard(driver)).toEqual([]);
  Object.assign(node.api, { listed: true, beforeRead: () => {} });
  await expect.poll(() => driver.holds).toEqual(['foreign', 'kept', 'unadmitted']);
  expect(await kept.prepare()).toMatchObject(PREPARED);
  expect(heard(driver)).toEqual(['unprepare gone', 'prepare kept']);
});

test("a bad checkpoint is set aside, and the running pods' claims are prepared again", async () => {
  await using scope = testScope();
  const node = await startClaimsNode(scope);
  const driver = await node.driver();
  const [a, b] = [node.user('c'), node.user('c')];
  await Promise.all([a.prepare(), b.prepare()]);
  await node.restartWithDrivers(() => writeFileSync(node.claimsCheckpoint, '{"Data":'));
  expect(readdirSync(node.rootDir).join()).toContain('dra_manager_state.corrupt-');
  expect(await a.prepare({ running: true })).toMatchObject(PREPARED);
  // The other pod has not asked yet, and keeps its devices.
  expect(await a.end()).toEqual([]);
  expect(heard(driver)).toEqual(['prepare c', 'prepare c']);
  expect([await b.end(), driver.holds]).toEqual([[], []]);
});

test('while the checkpoint cannot be written, nothing is prepared', async () => {
  await using scope = testScope();
  const node = await startClaimsNode(scope);
  const driver = await node.driver();
  mkdirSync(node.claimsCheckpoint);
  const user = node.user('c');
  expect(await user.prepare()).toEqual(waiting(/cannot write .*dra_manager_state/));
  expect([heard(driver), (await node.problems()).length]).toEqual([[], 1]);
  rmdirSync(node.claimsCheckpoint);
  expect(await user.prepare()).toMatchObject(PREPARED);
  expect(await node.problems()).toEqual([]);
});

test('health is unknown once a report is too old, or the stream has ended', async () => {
  await using scope = testScope();
  const node = await startClaimsNode(scope);
  const driver = await node.driver({ health: true });
  const events = await node.recordEvents();
  const health = () => events.flatMap((event) => event.health ?? []);
  await node.user('c').prepare();
  driver.report('c', 'Healthy', 1);
  await expect.poll(health).toEqual(['Healthy', 'Unknown']);
  driver.report('c', 'Unhealthy');
  await expect.poll(node.claims).toMatchObject([{ devices: [{ health: 'Unhealthy' }] }]);
  await driver.stop();
  await expect.poll(health).toEqual(['Healthy', 'Unknown', 'Unhealthy', 'Unknown']);
});
