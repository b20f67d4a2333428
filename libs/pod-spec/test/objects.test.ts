import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { describe, expect, test } from 'vitest';
import {
  formatDiagnostic,
  formatPath,
  readManifest,
  readStandaloneManifest,
} from '../src/index.js';
import { CONFIG_MAP, SECRET } from '../src/objects/config.js';
import { bindingOf, checkDirectory, parseSchedule, settleObjects } from '../src/objects/index.js';
import { CRON_JOB, JOB } from '../src/objects/jobs.js';
import { rootFieldOf } from '../src/objects/kind.js';
import { DAEMON_SET, DEPLOYMENT, STATEFUL_SET } from '../src/objects/replicated.js';
import { SERVICE } from '../src/objects/service.js';
import { CLAIM, PERSISTENT_VOLUME } from '../src/objects/storage.js';

const ORIGIN = { file: 'f', nodeName: 'node', seenAt: new Date(0) };
const VERSIONS = {
  Deployment: 'apps/v1',
  StatefulSet: 'apps/v1',
  Job: 'batch/v1',
  CronJob: 'batch/v1',
};
const doc = (kind, body, name = 'a') =>
  `apiVersion: ${VERSIONS[kind] ?? 'v1'}\nkind: ${kind}\nmetadata: {name: ${name}}\n${body}\n`;
const read = (...documents) => readStandaloneManifest(documents.join('---\n'), ORIGIN);
const said = async (...documents) => (await read(...documents)).diagnostics.map(formatDiagnostic);

const pods = (spec = '', container = '') =>
  `template: {metadata: {labels: {app: a}}, spec: {containers: [{name: c, image: i, ${container}}], ${spec}}}`;
const deployment = (more = '', spec = '', container = '', name = 'a') =>
  doc(
    'Deployment',
    `spec: {selector: {matchLabels: {app: a}}, ${pods(spec, container)}, ${more}}`,
    name,
  );
const job = (more = '', policy = 'restartPolicy: Never') =>
  doc('Job', `spec: {${pods(policy)}, ${more}}`);
const cronJob = (more) =>
  doc('CronJob', `spec: {jobTemplate: {spec: {${pods('restartPolicy: Never')}}}, ${more}}`);
const service = (spec) => doc('Service', `spec: {selector: {app: a}, ${spec}}`);
const SIZE = 'accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}';
const claim = (more = '', name = 'a') =>
  doc('PersistentVolumeClaim', `spec: {${SIZE}, ${more}}`, name);
const volume = (name, size, more = '') =>
  doc(
    'PersistentVolume',
    `spec: {accessModes: [ReadWriteOnce], capacity: {storage: ${size}}, hostPath: {path: /srv}, ${more}}`,
    name,
  );

test("each kind has exactly the fields of Kubernetes' own model", () => {
  const models = createRequire(import.meta.url)
    .resolve('@kubernetes/client-node/dist/gen/models/V1Pod.js')
    .replace('V1Pod.js', '');
  const compare = (field, model) => {
    if (field.type === 'list') return compare(field.item, model);
    if (field.type !== 'object' || ['V1ObjectReference', 'string'].includes(model)) return;
    const parts = [
      ...readFileSync(`${models}${model}.js`, 'utf8').matchAll(
        /"baseName": "(\w+)",\s+"type": "(?:Array<|\{ \[key: string\]: )?(\w*)/g,
      ),
    ];
    // A pod's volume has a few sources that a persistent one lacks.
    const own = [...field.fields.keys()].filter((name) => name !== 'gitRepo');
    expect(own.sort(), model).toEqual(parts.map(([, name]) => name).sort());
    for (const [, name, type] of parts) compare(field.fields.get(name), type);
  };
  for (const [model, kind] of Object.entries({
    Deployment: DEPLOYMENT,
    DaemonSet: DAEMON_SET,
    StatefulSet: STATEFUL_SET,
    Job: JOB,
    CronJob: CRON_JOB,
    Service: SERVICE,
    PersistentVolumeClaim: CLAIM,
    PersistentVolume: PERSISTENT_VOLUME,
  }))
    compare(rootFieldOf(kind), `V1${model}`);
  for (const [model, { fields }] of [
    ['V1ConfigMap', CONFIG_MAP],
    ['V1Secret', SECRET],
  ])
    compare(
      {
        type: 'object',
        fields: new Map([...rootFieldOf({ fields }).fields].filter(([name]) => name !== 'status')),
      },
      model,
    );
});

test('defaults are those of an API server', async () => {
  const { objects } = await read(
    deployment(),
    job(),
    service('ports: [{port: 80, targetPort: 0}]'),
    doc('Secret', 'data: {a: "YW\n  I=", b: eA==}\nstringData: {b: é}'),
  );
  expect(objects).toMatchObject([
    {
      spec: {
        replicas: 1,
        progressDeadlineSeconds: 600,
        strategy: { rollingUpdate: { maxSurge: '25%', maxUnavailable: '25%' } },
      },
    },
    { spec: { completions: 1, parallelism: 1, backoffLimit: 6 } },
    { spec: { type: 'ClusterIP', ports: [{ port: 80, targetPort: 80, protocol: 'TCP' }] } },
    { type: 'Opaque', data: { a: 'YWI=', b: 'w6k=' } },
  ]);
  expect(
    (await read(deployment('replicas: 0'), job('backoffLimit: 0, parallelism: 2'))).objects,
  ).toMatchObject([{ spec: { replicas: 0 } }, { spec: { backoffLimit: 0 } }]);
});

test.each([
  [deployment('replicas: 251'), 'spec.replicas: 251 must be from 0 to 250'],
  [deployment().replace('{app: a}', '{app: b}'), 'spec.selector: does not match'],
  [
    deployment().replace('apps/v1', 'extensions/v1beta1'),
    'apiVersion: "extensions/v1beta1" must be one of apps/v1',
  ],
  [
    deployment().replace('Deployment', 'Deploymnet'),
    'kind: Caulk does not know the kind "Deploymnet"; did you mean "Deployment"?',
  ],
  [
    deployment().replace('Deployment', 'ReplicaSet'),
    'kind: Caulk does not run a ReplicaSet: make it a Deployment',
  ],
  [deployment('', 'restartPolicy: Never'), 'spec.template.spec.restartPolicy: must be Always'],
  [deployment('', '', 'args: [1]'), 'spec.template.spec.containers[0].args[0]: must be text'],
  [
    deployment('strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 0%}}'),
    'maxUnavailable: cannot be 0',
  ],
  [
    deployment('strategy: {rollingUpdate: {maxSurge: half}}'),
    'maxSurge: must be a whole number, or a percentage',
  ],
  [
    deployment(
      '',
      'volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: t}}]}}]',
    ),
    'a pod gets no token here',
  ],
  [
    deployment('', 'volumes: [{name: v, configMap: {name: a, items: [{key: k, path: ../x}]}}]'),
    'must not contain ".."',
  ],
  [doc('Deployment', 'spec: {selector: {}, template: 3}'), 'spec.template: must be a mapping'],
  [job('', ''), 'restartPolicy: must be OnFailure or Never'],
  [job('podFailurePolicy: {rules: []}'), 'spec.podFailurePolicy: is not supported'],
  [cronJob('schedule: "0 0 2 * * *"'), 'must be five fields'],
  [cronJob('schedule: "61 * * * *"'), 'is no schedule'],
  [cronJob('schedule: "0 0 31 2 *"'), 'names a day that never comes'],
  [cronJob('schedule: "TZ=UTC 0 0 * * *"'), 'set spec.timeZone'],
  [cronJob('schedule: "@daily", timeZone: Europe/Berlni'), 'must be a zone of the tz database'],
  [service('ports: [{port: 80, nodePort: 30080}]'), 'nodePort: needs type: NodePort'],
  [service('type: NodePort, ports: [{port: 80, nodePort: 22}]'), 'must be from 30000 to 32767'],
  [service('ports: [{port: 80}, {port: 81}]'), 'name: is required where there are several'],
  [service('externalIPs: ["1.2.3.4 -j DROP"], ports: [{port: 80}]'), 'must be an IPv4 address'],
  [
    doc('ConfigMap', 'data: {port: 80}'),
    'data.port: must be text, not the number 80: put it in quotes',
  ],
  [doc('ConfigMap', 'data: {../a: b}'), 'the name must be letters'],
  [doc('ConfigMap', `data: {a: ${'x'.repeat(2 ** 20 + 1)}}`), 'must be at most 1 MiB'],
  [claim('', '../a'), 'metadata.name: "../a" must be lower-case'],
  [volume('a', '1Gi', 'csi: {driver: d}'), 'spec.csi: is not supported'],
  [`${claim()}---\n${claim()}`, 'is that of an earlier PersistentVolumeClaim in this file'],
])('case %# is refused whole', async (text, expected) => {
  const { objects, diagnostics } = await read(doc('ConfigMap', '', 'other'), text);
  expect(diagnostics.map(formatDiagnostic)).toContainEqual(
    expect.stringMatching(/^f:\d+: error: /),
  );
  expect(diagnostics.map(formatDiagnostic).join('\n')).toContain(expected);
  expect(objects).toEqual([]);
});

test.each([
  'data: {password: hunter2}',
  'stringData: {password: 2222222}',
  'stringData: {password:hunter2}',
  'stringData: password=hunter2',
  'stringData: {password: *hunter2}',
  'stringData:\n  password: |hunter2',
  'stringData:\n  password: "hunter2',
  'stringData:\n  password: [hunter2]',
  'stringData:\n  password: "a"hunter2',
])('a slip in a Secret does not show its value: %j', async (body) => {
  const lines = await said(doc('Secret', body));
  expect(lines).toEqual([expect.stringMatching(/^f:[45]: error: /)]);
  expect(lines.join()).not.toMatch(/hunter|222/);
});

test.each([
  ['key: app, operator: Exists', true],
  ['key: app, operator: Exists, values: []', true],
  ['key: app, operator: DoesNotExist, values: []', false],
  ['key: app, operator: In, values: [a, b]', true],
  ['key: app, operator: NotIn, values: [a]', false],
  ['key: tier, operator: NotIn, values: [a]', true],
])("the selector {%s} matches the template's labels: %s", async (expression, matches) => {
  const text = deployment().replace('matchLabels: {app: a}', `matchExpressions: [{${expression}}]`);
  expect(await said(text)).toEqual(matches ? [] : [expect.stringContaining('does not match')]);
});

test("a misplaced field's home is named from the top of its workload", async () => {
  expect(await said(deployment('', '', 'volumes: [{name: v}]'))).toEqual([
    expect.stringMatching(/it belongs in spec\.template\.spec$/),
  ]);
});

test('a volume with a refused source gets one error', async () => {
  const text = volume('v', '1Gi').replace('hostPath: {path: /srv}', 'csi: {driver: d}');
  expect(await said(text)).toEqual([expect.stringContaining('spec.csi: is not supported')]);
});

test('kinds that mean nothing get one note, and those that would are named each', async () => {
  const other = (kind, version) => doc(kind, '').replace('v1', version);
  const { diagnostics, objects } = await read(
    doc('ServiceAccount', ''),
    other('Role', 'rbac.authorization.k8s.io/v1'),
    other('HorizontalPodAutoscaler', 'autoscaling/v2'),
    other('NetworkPolicy', 'networking.k8s.io/v1'),
    other('Ingress', 'networking.k8s.io/v1'),
    other('HTTPRoute', 'gateway.networking.k8s.io/v1'),
    job().replace('{name: a}', '{name: wipe, annotations: {helm.sh/hook: pre-delete}}'),
    deployment('', 'nodeSelector: {kubernetes.io/os: windows}'),
  );
  expect(objects).toEqual([]);
  expect(diagnostics.map(({ severity, message }) => `${severity}: ${message}`)).toEqual([
    'note: skipped, as they mean nothing without a cluster: ServiceAccount, Role, HorizontalPodAutoscaler',
    expect.stringMatching(/^warning: NetworkPolicy "a" is skipped: nothing here enforces it/),
    expect.stringMatching(/^warning: Ingress "a" is skipped/),
    expect.stringMatching(/^warning: "a" is skipped, .* "HTTPRoute"/),
    expect.stringMatching(/^note: "wipe" is skipped/),
    expect.stringMatching(/^warning: .* for "windows" nodes/),
  ]);
});

test("a cluster's node takes only Pods that name nothing, under the same UID", async () => {
  const pod = (spec) => doc('Pod', `spec: {containers: [{name: c, image: i}], ${spec}}`);
  expect(readManifest(pod('serviceAccountName: a'), ORIGIN).pods).toEqual([]);
  expect((await read(pod('serviceAccountName: a'))).pods).toHaveLength(1);
  expect(readManifest(deployment(), ORIGIN)).toMatchObject({
    objects: [],
    diagnostics: [{ severity: 'error' }],
  });
  expect((await read(pod(''), deployment())).pods).toEqual(readManifest(pod(''), ORIGIN).pods);
});

describe('a directory', () => {
  const remarks = async (...documents) => {
    const { pods, objects } = await read(...documents);
    return checkDirectory(pods, objects).map(
      ({ severity, path, message }) => `${severity} ${formatPath(path)}: ${message}`,
    );
  };

  test('has what its pods name', async () => {
    const key = (name, more = '') =>
      `env: [{name: A, valueFrom: {configMapKeyRef: {name: ${name}, key: levle, ${more}}}}]`;
    const config = doc('ConfigMap', 'data: {level: a}');
    expect(await remarks(deployment('', '', key('b', 'optional: true')), config)).toEqual([]);
    const volumes = 'volumes: [{name: v, secret: {secretName: s}}]';
    expect(await remarks(deployment('', volumes))).toEqual([expect.stringMatching(/^warning /)]);
    expect(
      await remarks(deployment('', volumes, 'volumeMounts: [{name: v, mountPath: /v}]')),
    ).toEqual([expect.stringMatching(/^error /)]);
    expect(
      await remarks(deployment('', 'imagePullSecrets: [{name: hub}]', key('a')), config),
    ).toEqual([
      'error spec.template.spec.containers[0].env[0].valueFrom.configMapKeyRef: ConfigMap "a" has no key "levle"; did you mean "level"?',
      'warning spec.template.spec.imagePullSecrets[0]: no file has a Secret "hub" in the namespace default: add it',
    ]);
    expect(
      await remarks(
        deployment('', '', key('a')),
        config.replace('name: a', 'name: a, namespace: b'),
      ),
    ).toEqual([expect.stringContaining('only in b')]);
    expect(
      await remarks(
        deployment(),
        service('ports: [{port: 80, targetPort: http}]'),
        claim('storageClassName: ""'),
      ),
    ).toEqual([
      expect.stringContaining('no selected pod has a TCP port named "http"'),
      expect.stringContaining('its storageClassName asks for a PersistentVolume'),
    ]);
  });

  test('has limits, and one object of each name', async () => {
    const big = ['a', 'b', 'c', 'd', 'e'].map((name) => deployment('replicas: 250', '', '', name));
    const { objects } = await read(...big);
    const { objects: kept, remarks } = settleObjects(
      [...objects, objects[0]].map((object, index) => ({ object, origin: `f${index}` })),
    );
    expect(kept).toHaveLength(4);
    expect(remarks.map(({ message }) => message)).toEqual([
      expect.stringContaining('at most 1000 pods'),
      expect.stringContaining('f0 has one too'),
    ]);
  });
});

test('a claim takes the smallest volume that is free, and then stays where it is', async () => {
  const { objects } = await read(
    claim(),
    volume('tiny', '1Mi'),
    volume('large', '9Gi'),
    volume('fits', '1Gi'),
    volume('classy', '1Gi', 'storageClassName: fast'),
  );
  const [wanted, ...volumes] = objects;
  const where = (bound, hasDirectory = false, from = volumes) => {
    const binding = bindingOf(wanted, from, new Map(Object.entries(bound)), hasDirectory);
    return binding.volume?.metadata.name ?? binding.is;
  };
  const own = 'PersistentVolumeClaim default/a';
  expect([where({}), where({ other: 'fits' }), where({ other: 'fits', third: 'large' })]).toEqual([
    'fits',
    'large',
    'directory',
  ]);
  expect([
    where({ [own]: 'large' }),
    where({ [own]: 'large' }, false, []),
    where({}, true),
  ]).toEqual(['large', 'pending', 'directory']);
});

test.each([
  ['30 2 * * *', 'Europe/Berlin', '2027-01-01T12:00Z', '2027-01-01T01:30', '2027-01-02T01:30'],
  ['@midnight', 'Asia/Kolkata', '2027-01-01T18:30Z', '2027-01-01T18:30', '2027-01-02T18:30'],
  ['5/20 * ? * *', 'UTC', '2027-01-01T00:26Z', '2027-01-01T00:25', '2027-01-01T00:45'],
  // The day of the month, or the weekday.
  ['0 0 13 * FRI', 'UTC', '2027-01-09T00:00Z', '2027-01-08T00:00', '2027-01-13T00:00'],
  // An hour that the clocks skip, and one that they repeat: one run each.
  ['30 2 * * *', 'Europe/Berlin', '2027-03-28T12:00Z', '2027-03-28T01:00', '2027-03-29T00:30'],
  ['30 2 * * *', 'Europe/Berlin', '2027-10-31T01:15Z', '2027-10-31T00:30', '2027-11-01T01:30'],
])('%s in %s, at %s', (text, zone, at, last, next) => {
  const schedule = parseSchedule(text, zone);
  const times = [schedule.upTo(Date.parse(at)), schedule.after(Date.parse(at))];
  expect(times.map((time) => new Date(time).toISOString().slice(0, 16))).toEqual([last, next]);
});
