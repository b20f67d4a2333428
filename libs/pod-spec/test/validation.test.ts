import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { describe, expect, test } from 'vitest';
import { POD } from '../src/fields/pod.js';
import {
  checkReferences,
  checkSupport,
  decodePod,
  fieldSupport,
  formatDiagnostic,
  qosClass,
  readManifest,
  validatePod,
  withDefaults,
  withGates,
} from '../src/index.js';
import { INVALID, INVALID_IN_THE_API, manifest, VALID, VALID_IN_THE_API } from './cases.js';

const read = (text) =>
  readManifest(text, { file: 'p.yaml', nodeName: 'node', seenAt: new Date(0) });
const said = (parts) => read(manifest(parts)).diagnostics.map(formatDiagnostic);

test.each([...INVALID, ...INVALID_IN_THE_API])('%s is refused by name (%#)', (field, parts) => {
  const { pods, diagnostics } = read(manifest(parts));
  expect(diagnostics).toMatchObject([{ severity: 'error', field, line: expect.any(Number) }]);
  expect(pods).toEqual([]);
});

test.each([...VALID, ...VALID_IN_THE_API])('valid manifest %# has no findings', (parts) => {
  expect(read(manifest(parts))).toMatchObject({ pods: [{ kind: 'Pod' }], diagnostics: [] });
});

test.each([
  [{ metadata: 'uid: ../../etc' }, /metadata.uid: .* must be letters, digits and "-"/],
  [{ name: 'a'.repeat(220) }, /metadata.name: with the node's name .* at most 214 characters/],
  [{ spec: 'dnsConfig: {options: [{name: "a\\nnameserver 1"}]}' }, /must not contain spaces/],
  [{ container: 'args: ["a\\0b"]' }, /NUL/],
])('text that would leave its path or line is refused (%#)', (parts, message) => {
  expect(said(parts)).toEqual([expect.stringMatching(message)]);
});

describe('support', () => {
  test.each([
    ['spec.os.name: windows is', { spec: 'os: {name: windows}' }],
    ['spec.volumes[0].rbd: is', { spec: 'volumes: [{name: v, rbd: {image: i}}]' }],
  ])('%s not supported', (start, parts) => {
    expect(said(parts)).toEqual([expect.stringContaining(`${start} not supported: `)]);
  });

  test('fields for the scheduler, and status, never refuse a pod', () => {
    const spec =
      'affinity: {nodeAffinity: {x: 1}}, schedulingGates: [{name: a}], tolerations: [{key: a}]';
    const text = `${manifest({ spec })}status: {phase: Failed}\n`;
    expect(read(text)).toMatchObject({
      pods: [expect.not.objectContaining({ status: expect.anything() })],
      diagnostics: [],
    });
  });

  test.each([
    [{ spec: 'hostUsers: false' }],
    [{ spec: 'hostnameOverride: a.b' }],
    [{ spec: 'os: {name: linux}', container: 'lifecycle: {stopSignal: SIGRTMIN+3}' }],
    [
      {
        container:
          'restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]',
      },
    ],
    [
      {
        container: 'resources: {limits: {ephemeral-storage: 1Gi}}',
        spec: 'volumes: [{name: v, emptyDir: {sizeLimit: 1Gi}}]',
      },
    ],
  ])('%j runs with no word', (parts) => {
    expect(read(manifest(parts))).toMatchObject({ pods: [{}], diagnostics: [] });
  });

  test("a pod's own requests default to its containers' sum, and then to its limits", () => {
    const parts = {
      spec: 'resources: {limits: {cpu: 2, memory: 1Gi}}',
      container: 'resources: {requests: {cpu: 0.5}}',
    };
    const [pod] = read(manifest(parts)).pods;
    expect(pod.spec.resources.requests).toEqual({ cpu: '500m', memory: '1Gi' });
    expect(qosClass(pod)).toBe('Burstable');
    expect(qosClass(read(manifest({ spec: parts.spec })).pods[0])).toBe('Guaranteed');
  });

  test('a gate that is off drops a harmless field by name, and keeps a pod that would lose isolation from starting', () => {
    const [pod] = read(manifest({ spec: 'hostUsers: false, hostnameOverride: a' })).pods;
    expect(withGates(pod, { HostnameOverride: true }).pod).toBe(pod);
    const gated = withGates(pod, {
      HostnameOverride: false,
      UserNamespacesSupport: false,
      EnvFiles: false,
    });
    expect(gated.pod.spec).not.toHaveProperty('hostnameOverride');
    expect(pod.spec.hostnameOverride).toBe('a');
    expect(gated).toMatchObject({
      ignored: ['spec.hostnameOverride has no effect: the feature gate HostnameOverride is off'],
      unsupported: [
        'hostUsers: false is not supported: the feature gate UserNamespacesSupport is off',
      ],
    });
  });

  test('an AppArmor annotation confines its container', () => {
    const metadata =
      'annotations: {container.apparmor.security.beta.kubernetes.io/c: localhost/tight}';
    expect(read(manifest({ metadata })).pods[0].spec.containers[0].securityContext).toEqual({
      appArmorProfile: { type: 'Localhost', localhostProfile: 'tight' },
    });
  });

  test('valid, supported and allowed in a static pod are separate questions', () => {
    const spec = {
      containers: [{ name: 'c', image: 'i' }],
      os: { name: 'windows' },
      serviceAccountName: 'a',
    };
    const pod = withDefaults(
      decodePod({ apiVersion: 'v1', kind: 'Pod', metadata: { name: 'p' }, spec }).pod,
    );
    expect(validatePod(pod)).toEqual([]);
    expect(checkSupport(pod)).toContainEqual(
      expect.objectContaining({ path: ['spec', 'os', 'name'] }),
    );
    expect(checkReferences(pod, false)).toMatchObject([{ path: ['spec', 'serviceAccountName'] }]);
  });

  test("the table has exactly the fields of Kubernetes' own models", () => {
    const models = createRequire(import.meta.url)
      .resolve('@kubernetes/client-node/dist/gen/models/V1Pod.js')
      .replace('V1Pod.js', '');
    const compared = new Set();
    const compare = (field, model) => {
      if (field.type === 'list') return compare(field.item, model);
      if (field.type !== 'object') return;
      const source = readFileSync(`${models}${model}.js`, 'utf8');
      const parts = [...source.matchAll(/"baseName": "(\w+)",\s+"type": "(?:Array<)?(\w*)/g)];
      expect([...field.fields.keys()].sort(), model).toEqual(parts.map(([, name]) => name).sort());
      compared.add(model);
      for (const [, name, type] of parts) compare(field.fields.get(name), type);
    };
    compare(POD, 'V1Pod');
    expect(compared.size).toBeGreaterThan(30);
  });

  test('the table in the docs is the one in the code', () => {
    const page = readFileSync(new URL('../../../docs/manifests.md', import.meta.url), 'utf8');
    const rows = page
      .split('## Supported fields')[1]
      .split('\n')
      .filter((line) => line.startsWith('| `'));
    const documented = rows.flatMap((row) => {
      const [parent, ...cells] = row
        .split('|')
        .slice(1, 5)
        .map((cell) => [...cell.matchAll(/`([^`]+)`/g)].map(([, name]) => name));
      return cells.flatMap((names, column) =>
        names.map((name) =>
          `${parent[0]}.${name} ${['honoured', 'harmless', 'refused'][column]}`.replace(
            /^Pod\./,
            '',
          ),
        ),
      );
    });
    const coded = fieldSupport().map(
      ({ field, support }) =>
        `${field.replace(/(init|ephemeral)Containers/, 'containers')} ${support.level}`,
    );
    expect(documented.sort()).toEqual([...new Set(coded)].sort());
  });
});

describe('unknown fields', () => {
  test.each([
    [
      { container: 'imagePullPolcy: Never' },
      '6: warning: spec.containers[0].imagePullPolcy: unknown field, ignored; did you mean "imagePullPolicy"?',
    ],
    [
      { spec: 'hostnetwork: true' },
      '7: warning: spec.hostnetwork: unknown field, ignored; did you mean "hostNetwork"?',
    ],
    [
      { container: 'privileged: true' },
      'unknown field, ignored; it belongs in spec.containers[].securityContext',
    ],
    [{ spec: '__proto__: {hostPID: true}' }, 'spec.__proto__: unknown field, ignored'],
    [{ spec: '"\\e[2J\\u009b": 1' }, 'spec["\\u001b[2J\\u009b"]: unknown field'],
  ])('are warnings with a hint (%#)', (parts, message) => {
    expect(said(parts)).toEqual([expect.stringContaining(message)]);
    expect(read(manifest(parts)).pods).toEqual(read(manifest()).pods);
  });

  test('a flood of them does not hide an error', () => {
    const spec = `${Array.from({ length: 5000 }, (_, index) => `f${index}: 1`).join(', ')}, os: {name: windows}`;
    const lines = said({ spec });
    expect(lines).toHaveLength(51);
    expect(lines).toContainEqual(expect.stringContaining('error: spec.os.name'));
  });
});
