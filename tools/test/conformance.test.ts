import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import { focusOn, isChosen, readReport } from '../src/conformance/specs.js';
import { summarize } from '../src/conformance/summary.js';
import { tempDir } from '../src/lab/index.js';

test.each([
  ['[sig-network] a pod answers [NodeConformance]', true],
  ['[sig-node] a pod runs [Conformance]', true],
  ['[sig-storage] a volume mounts [Conformance]', true],
  ['[sig-apps] a Job ends [Conformance]', false],
  ['[sig-node] a pod runs', false],
  ['[sig-node] a taint evicts [Serial] [Conformance]', false],
])('the set has %s: %s', (name, chosen) => {
  expect(isChosen(name, undefined)).toBe(chosen);
  expect(isChosen(name, /Job/)).toBe(name.includes('Job'));
});

const LOCAL = '[sig-storage] In-tree Volumes [Driver: local] [LocalVolumeType: dir] [Testpattern:';

test.each([
  ['[sig-storage] PersistentVolumes-local [Volume type: dir] a pod reads', true],
  ['[sig-storage] PersistentVolumes-local [Volume type: gce-localssd-scsi-fs] a pod reads', false],
  [`${LOCAL} Pre-provisioned PV (default fs)] subPath reads`, true],
  [`${LOCAL} Pre-provisioned PV (block volmode)] volumeMode reads`, true],
  [`${LOCAL} Pre-provisioned PV (default fs)] subPath reads [Disruptive]`, false],
  [`${LOCAL} Pre-provisioned PV (default fs)] volumeIO reads`, false],
  [`${LOCAL} Dynamic PV (default fs)] subPath reads`, false],
])('the set of local volumes has %s: %s', (name, chosen) => {
  expect(isChosen(name, undefined, 'local-volumes')).toBe(chosen);
  expect(isChosen(name, /subPath/, 'local-volumes')).toBe(chosen && name.includes('subPath'));
  expect(isChosen(name, undefined)).toBe(false);
});

test("a test's focus matches no other test", () => {
  const name = '[sig-node] a probe of /healthz (1.5 s) passes';
  const focus = new RegExp(focusOn(name));

  expect(`Suite ${name}`).toMatch(focus);
  expect(`Suite ${name} twice`).not.toMatch(focus);
  expect(`Suite ${name.replace('1.5', '105')}`).not.toMatch(focus);
});

test("a report gives its tests, and only those steps of the suite's that failed", async () => {
  await using scope = testScope();
  const file = join(tempDir(scope), 'report.json');
  const step = { ContainerHierarchyTexts: null, LeafNodeType: 'BeforeSuite', LeafNodeText: '' };
  const SpecReports = [
    { ...step, State: 'passed' },
    { ...step, State: 'failed', Failure: { Message: 'no node' } },
    { ContainerHierarchyTexts: ['Pods'], LeafNodeType: 'It', LeafNodeText: 'run', State: 'passed' },
  ];
  writeFileSync(file, JSON.stringify([{ SpecReports }]));

  expect(readReport(file)).toEqual([
    { name: '', state: 'failed', failure: 'no node' },
    { name: 'Pods run', state: 'passed', failure: '' },
  ]);
});

test('the summary has each failure and both counts', () => {
  const passed = { name: 'one', outcome: 'passed', detail: '' };
  const failed = { name: 'two', outcome: 'failed', detail: 'it timed out' };
  const results = { caulk: [passed, failed], kubelet: [passed, { ...passed, name: 'two' }] };

  expect(summarize(new Map(Object.entries(results)))).toEqual([
    'caulk failed: two',
    '    it timed out',
    'caulk: 1 passed, 1 failed, 0 skipped',
    'kubelet: 2 passed, 0 failed, 0 skipped',
  ]);
});
