import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { dropInText } from '../src/commands/switch/agents.js';
import { execStartOf } from '../src/commands/switch/systemd.js';
import { checkManifestsForKubelet } from '../src/commands/switch/way-back.js';

const UNIT =
  '# /lib/systemd/system/kubelet.service\n[Service]\nExecStartPre=/bin/true\nExecStart=/usr/bin/kubelet\n';

test.each([
  ['as installed', '', '/usr/bin/kubelet', ''],
  [
    'with a drop-in',
    'ExecStart=\nExecStart=/opt/kubelet $A "--b=c d"\n',
    '/opt/kubelet',
    '$A "--b=c d"',
  ],
  [
    'over several lines',
    'ExecStart=\nExecStart=/opt/kubelet \\\n# why\n\t$A \\\n\t$B\nRestart=always\n',
    '/opt/kubelet',
    '$A $B',
  ],
  ['saved on Windows', 'ExecStart=\r\nExecStart=/opt/kubelet \\\r\n  $A\r\n', '/opt/kubelet', '$A'],
  ['with spaces at the sign', 'ExecStart =\n ExecStart = /opt/kubelet $A\n', '/opt/kubelet', '$A'],
  [
    'with a line commented out',
    '#ExecStart=/opt/kubelet\n; ExecStart=/x\n',
    '/usr/bin/kubelet',
    '',
  ],
])("the kubelet's command line, %s", (_, more, program, args) => {
  const found = execStartOf(UNIT + more);
  expect({ ...found, args: found.args.replace(/\s+/g, ' ') }).toEqual({ program, args });
});

test("the command's path stays one word of the drop-in", () => {
  expect(dropInText('/opt/my "100%"/caulk', '$A')).toContain(
    '\nExecStart="/opt/my \\"100%%\\"/caulk" up $A\n',
  );
});

test('the way back is refused for what only Caulk runs on a node with no cluster', async () => {
  await using scope = testScope();
  const staticPodPath = tempDir(scope);
  const spec = (more?) => ({ containers: [{ name: 'main', image: 'busybox:1', ...more }] });
  const template = { spec: { ...spec(), restartPolicy: 'Never' } };
  for (const [name, apiVersion, kind, rest] of [
    ['app', 'v1', 'Pod', { spec: spec({ envFrom: [{ configMapRef: { name: 'colours' } }] }) }],
    ['colours', 'v1', 'ConfigMap', { data: { sky: 'blue' } }],
    ['once', 'batch/v1', 'Job', { spec: { template } }],
    ['plain', 'v1', 'Pod', { spec: spec() }],
  ]) {
    const object = { apiVersion, kind, metadata: { name }, ...rest };
    writeFileSync(join(staticPodPath, `${name}.json`), JSON.stringify(object));
  }
  const check = (more?) =>
    checkManifestsForKubelet(scope, { staticPodPath, nodeName: 'node', ...more });

  expect(await check()).toMatchObject([
    { check: 'Pod default/app-node', result: 'fail', detail: expect.stringContaining('app.json') },
    { check: 'Job default/once', result: 'fail' },
  ]);
  expect(await check({ kubeconfig: '/kubelet.conf' })).toEqual([]);
  expect(await check({ staticPodPath: join(staticPodPath, 'none') })).toEqual([]);
});
