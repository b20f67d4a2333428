import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { canonicalForm } from '../src/digest.js';
import {
  formatDiagnostic,
  MAX_MANIFEST_BYTES,
  podDigest,
  podFromManifest,
  readManifest,
  toYaml,
} from '../src/index.js';
import { readDocuments } from '../src/text/documents.js';
import { manifest } from './cases.js';

const fixture = (name) => readFileSync(new URL(`fixtures/${name}`, import.meta.url), 'utf8');
const read = (text, origin = {}) =>
  readManifest(text, { file: '/m/web.yaml', nodeName: 'Node', seenAt: new Date(0), ...origin });
const said = (text) => read(text).diagnostics.map(formatDiagnostic);
const web = fixture('web.yaml');
const asObject = parse(web, { version: '1.1' });
const [pod] = read(web).pods;

describe('a file as people save it', () => {
  test.each(
    Object.entries({
      CRLF: web.replaceAll('\n', '\r\n'),
      'a byte-order mark': Buffer.from(`\ufeff${web}`),
      'UTF-16': Buffer.from(`\ufeff${web}`, 'utf16le'),
      'big-endian UTF-16': Buffer.from(`\ufeff${web}`, 'utf16le').swap16(),
      'comments and markers': `# web\n---\n${web.replaceAll('\n', ' # why\n')}---\n# end\n`,
      'a directive and an end marker': `%YAML 1.2\n---\n${web}...\n`,
      'no last line break': web.trimEnd(),
      'another octal form': web.replace('0440', '0o440'),
      tags: web.replace("'8080'", '!!str 8080').replace('seconds: 5', 'seconds: !!int "5"'),
      JSON: JSON.stringify(asObject),
      'JSON with tabs': JSON.stringify(asObject, undefined, '\t'),
      'a List': JSON.stringify({ apiVersion: 'v1', kind: 'List', items: [asObject] }),
      'a PodList': JSON.stringify({ kind: 'PodList', items: [{ ...asObject, kind: undefined }] }),
      'an array': JSON.stringify([asObject]),
      'just under the size limit': `${web}#${'x'.repeat(MAX_MANIFEST_BYTES - Buffer.byteLength(web) - 1)}`,
    }),
  )('%s', (_name, content) => {
    const { pods, diagnostics } = read(content);
    expect({ pods, diagnostics }).toEqual({ pods: [pod], diagnostics: [] });
  });

  test('anchors and merges, where a written key beats a merged one', () => {
    const spec =
      'initContainers: [&a {name: a, image: i, args: &args [x]}, {name: b, <<: *a, command: *args}]';
    const { initContainers } = podFromManifest(manifest({ spec })).spec;
    expect(initContainers[1]).toMatchObject({ name: 'b', image: 'i', args: ['x'], command: ['x'] });
  });

  test('further lines inside quotes or brackets need no indentation', () => {
    const text = [
      'apiVersion: v1',
      'kind: Pod',
      'metadata:',
      '  annotations:',
      "    a: 'one",
      "    two'",
      '    b: "three',
      'four"',
      '  name: loose',
      'spec:',
      '  containers:',
      '  - command: [sh,',
      "-c, 'a",
      "  b']",
      '    name: main',
      '    image: i',
      '    typo: 1',
    ].join('\n');
    expect(podFromManifest(text)).toMatchObject({
      metadata: { annotations: { a: 'one two', b: 'three four' } },
      spec: { containers: [{ name: 'main', command: ['sh', '-c', 'a b'] }] },
    });
    expect(said(text)).toEqual([expect.stringMatching(/:17: warning: .*typo/)]);
  });

  test('a key that YAML 1.1 would take for a boolean stays as written', () => {
    expect(
      podFromManifest(manifest({ metadata: 'labels: {y: a, on: b}' })).metadata.labels,
    ).toEqual({ y: 'a', on: 'b' });
  });

  test('a repeated key is a warning, and the last one counts', () => {
    const text = `${web}  hostNetwork: false\n`;
    expect(said(text)).toEqual([
      expect.stringMatching(/:58: warning: "hostNetwork" is given again/),
    ]);
    expect(read(text).pods[0].spec.hostNetwork).toBeUndefined();
  });

  test('the output of kubectl get', () => {
    const { pods, diagnostics } = read(fixture('exported.yaml'));
    expect(diagnostics).toMatchObject([
      { severity: 'warning', field: 'spec.serviceAccountName' },
      { severity: 'warning', field: 'spec.volumes[0]' },
    ]);
    expect(Object.keys(pods[0].metadata)).toEqual(['name', 'namespace', 'uid', 'annotations']);
    expect(pods[0]).toMatchObject({
      metadata: { uid: '7f1c2a90-3b6e-4c55-9d21-6e0f4b8a7c33' },
      spec: { nodeName: 'Node', volumes: [] },
    });
  });
});

describe('several objects in a file', () => {
  const other = { ...asObject, metadata: { name: 'other' } };
  const names = (text) => read(text).pods.map(({ metadata }) => metadata.name);

  test('all pods run, and each keeps its UID when another changes', () => {
    expect(read(`${web}---\n${toYaml(other)}`).pods).toMatchObject([
      pod,
      { metadata: { name: 'other-node' } },
    ]);
    expect(
      names([asObject, other].map((each) => JSON.stringify(each, undefined, 2)).join('\n')),
    ).toEqual(['web-node', 'other-node']);
  });

  test('one error refuses the file, at its own line', () => {
    expect(read(`${web}---\n${web}`)).toMatchObject({
      pods: [],
      diagnostics: [{ line: 62, field: 'metadata.name' }],
    });
  });

  test('another kind is a warning beside a pod, and an error alone', () => {
    const service = 'apiVersion: v1\nkind: Service\nmetadata: {name: web}\n';
    expect(read(`${web}---\n${service}`)).toMatchObject({
      pods: [pod],
      diagnostics: [{ severity: 'warning' }],
    });
    expect(said(service)).toEqual([
      `/m/web.yaml:2: error: kind: only a Pod can run from a file on a cluster's node, not a "Service"`,
    ]);
  });

  test('a slip in a second pod is an error, so that the pod is not dropped', () => {
    expect(names(`${web}---\n${toYaml({ ...other, kind: 'pod' })}`)).toEqual([]);
  });
});

describe('bad input', () => {
  const laughs = Array.from(
    { length: 30 },
    (_, n) => `a${n + 1}: &a${n + 1} [*a${n}, *a${n}, *a${n}]`,
  );
  test.each([
    ['empty', '', /error: holds no pod/],
    ['only comments', '# a\n---\n', /holds no pod/],
    ['prose', 'hello\n', /:1: error: must be a mapping/],
    ['tabs', 'a:\n\tb: 1\n', /:2: error: YAML is indented with spaces/],
    ['cut JSON', '{\n"kind": "Pod",\n"spec": {', /:3: error: is not valid YAML or JSON/],
    ['an open quote', 'a: "b\nc: d\ne: "f"\n', /:1: error: .*Missing closing/],
    ['a template', 'a: {{ .Values.a }}\n', /render it first/],
    ['Latin-1', Buffer.from(web, 'latin1'), /:8: error: is not UTF-8/],
    ['zeros after a power cut', `${web}\0\0\0`, /:58: error: has a control character/],
    ['past 10 MiB', '#'.repeat(MAX_MANIFEST_BYTES + 1), /larger than 10 MiB/],
    ['an alias bomb', ['a0: &a0 x', ...laughs].join('\n'), /with its aliases expanded/],
    [
      'a long text, aliased often',
      `a: &a ${'x'.repeat(1e6)}\nb: [${'*a,'.repeat(20)}]`,
      /with its aliases expanded/,
    ],
    ['an alias of itself', 'a: &a [*a]', /no anchor "a" is complete/],
    ['deep nesting', '['.repeat(50_000), /nested more than 100 levels/],
    [
      'deep nesting by aliases',
      [
        'a0: &a0 x',
        ...Array.from({ length: 200 }, (_, n) => `a${n + 1}: &a${n + 1} [*a${n}]`),
      ].join('\n'),
      /100 levels/,
    ],
    ['millions of values', `[${'a,'.repeat(4e6)}]`, /more than 100000 YAML tokens/],
    ['megabytes in quotes', `a: "${'x'.repeat(9e6)}"`, /2 MiB of text in quotes/],
    ['millions of lines', 'a\n'.repeat(5e6), /more than 200000 lines/],
    ['thousands of documents', '---\na\n'.repeat(2000), /more than 1000 documents/],
    ['a Markdown fence', `\`\`\`yaml\n${web}`, /:1: error: has a Markdown fence/],
    ['a no-break space', web.replace(' ', '\u00a0'), /:1: error: has a no-break space/],
  ])('%s', (_name, content, message) => {
    expect(said(content)).toEqual([expect.stringMatching(message)]);
  });

  test('a missing field is placed at its parent', () => {
    expect(said(web.replace('      image: localhost/web:1.2\n', ''))).toEqual([
      '/m/web.yaml:20: error: spec.containers[0].image: is required',
    ]);
  });

  test('any value in any place gives pods or errors, and never throws', () => {
    const places = [];
    const collect = (value, path) => {
      if (path.length > 0) places.push(path);
      if (typeof value === 'object')
        for (const key of Object.keys(value)) collect(value[key], [...path, key]);
    };
    collect(asObject, []);
    const property = fc.property(
      fc.constantFrom(...places),
      fc.jsonValue({ maxDepth: 1 }),
      (path, value) => {
        const changed = structuredClone(asObject);
        path.slice(0, -1).reduce((at, key) => at[key], changed)[path.at(-1)] = value;
        const { pods, diagnostics } = read(JSON.stringify(changed));
        expect(pods.length === 0).toBe(diagnostics.some(({ severity }) => severity === 'error'));
      },
    );
    fc.assert(property, { seed: 1, numRuns: 500 });
  });

  test('no cut of a file throws', () => {
    for (let end = 0; end < web.length; end += 3) {
      const { pods, diagnostics } = read(web.slice(0, end));
      expect(pods.length + diagnostics.length).toBeGreaterThan(0);
    }
  });
});

describe('a static pod', () => {
  const uidOf = (text, origin) => read(text, origin).pods[0].metadata.uid;

  test("has the kubelet's name, annotations and toleration", () => {
    expect(pod.metadata).toMatchObject({ name: 'web-node', namespace: 'default' });
    expect(pod.metadata.annotations).toEqual({
      note: 'café',
      'kubernetes.io/config.source': 'file',
      'kubernetes.io/config.hash': pod.metadata.uid,
      'kubernetes.io/config.seen': '1970-01-01T00:00:00.000Z',
    });
    expect(pod.spec.tolerations).toEqual([{ operator: 'Exists', effect: 'NoExecute' }]);
  });

  // If this fails, the change would restart every static pod on an upgrade. Keep the fixture.
  test('keeps its UID from release to release', () => {
    const frozen = JSON.parse(fixture('web.uid-v1.json'));
    expect({ uid: pod.metadata.uid, digest: podDigest(pod), form: canonicalForm(pod) }).toEqual(
      frozen,
    );
  });

  test('keeps its UID when a default is written out, a quantity respelt or the time differs', () => {
    const respelt = `${web.replace('500m', '0.5').replace('128Mi', '134217728')}  restartPolicy: Always\n  hostPID: false\n`;
    expect(uidOf(respelt, { seenAt: new Date() })).toBe(pod.metadata.uid);
  });

  test('gets a new UID with an edit, another file or another node', () => {
    const edits = [
      ['500m', '501m'],
      ['runAsUser: 0', 'runAsUser:'],
      ['allowPrivilegeEscalation: false', ''],
      ['app: web', 'app: ""'],
      ['café', 'tea'],
    ];
    const uids = [
      uidOf(web),
      uidOf(web, { file: '/m/b.yaml' }),
      uidOf(web, { nodeName: 'b' }),
      ...edits.map(([from, to]) => uidOf(web.replace(from, to))),
    ];
    expect(new Set(uids).size).toBe(uids.length);
  });

  test('with a UID of its own, shows an edit in its digest', () => {
    const [a, b] = ['a', 'b'].map((arg) =>
      podFromManifest(manifest({ metadata: 'uid: u', container: `args: [${arg}]` })),
    );
    expect([a.metadata.uid, b.metadata.uid]).toEqual(['u', 'u']);
    expect(podDigest(a)).not.toBe(podDigest(b));
  });
});

test('printed YAML reads back as the same value', () => {
  const tricky = fc.constantFrom(
    'yes',
    'N',
    '0644',
    '1_0',
    '~',
    '0o7',
    '1e3',
    'a\nb\n',
    '\u001b[0m',
  );
  const property = fc.property(
    fc.array(fc.oneof(tricky, fc.string(), fc.integer(), fc.boolean())),
    (list) => {
      expect(readDocuments(toYaml({ list })).documents[0].value).toEqual({ list });
    },
  );
  fc.assert(property, { seed: 1 });
});
