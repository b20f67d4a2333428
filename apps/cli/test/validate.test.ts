import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { caulkCommand, run, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';

const POD =
  'apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n  - name: web\n    image: web\n';
const DAEMON_SET = `apiVersion: apps/v1
kind: DaemonSet
metadata: {name: plugin, namespace: kube-system}
spec:
  template:
    metadata: {labels: {on-gpu: "yes"}}
    spec:
      containers: [{name: plugin, image: plugin, args: ["0644"]}]
`;

function validator(scope, files = {}) {
  const cwd = tempDir(scope);
  for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text);
  return (args, input = '') =>
    run(scope, caulkCommand(), ['validate', '--hostname-override', 'edge', ...args], {
      cwd,
      input,
    });
}

test('a warning passes, and an error names its file, line and field', async () => {
  await using scope = testScope();
  const validate = validator(scope, {
    'a.yaml': `${POD}    comand: [a]\n`,
    'b.yaml': `${POD}    args: [1]\n`,
  });
  expect(await validate(['a.yaml'])).toMatchObject({
    code: 0,
    stdout: 'a.yaml: ok: default/web-edge\n',
    stderr:
      'a.yaml:8: warning: spec.containers[0].comand: unknown field, ignored; did you mean "command"?\n',
  });
  expect(await validate(['b.yaml', 'none.yaml'])).toMatchObject({
    code: 1,
    stdout: '',
    stderr: expect.stringMatching(
      /^b.yaml:8: error: spec.containers\[0\].args\[0\]: .* put it in quotes\nnone.yaml: error: cannot be read/,
    ),
  });
});

test('a directory is judged as the agent would', async () => {
  await using scope = testScope();
  const { code, stdout } = await validator(scope, {
    'a.yaml': POD,
    'a.yaml.bak': POD,
    'b.yaml': POD,
    '.c': '',
  })(['-o', 'json', '.']);
  expect(code).toBe(1);
  expect(JSON.parse(stdout).files).toMatchObject([
    { file: 'a.yaml', pods: [{ spec: { restartPolicy: 'Always' } }], diagnostics: [] },
    { file: 'a.yaml.bak', diagnostics: [{ severity: 'warning' }] },
    {
      file: 'b.yaml',
      diagnostics: [
        {
          severity: 'error',
          message: expect.stringContaining('a.yaml has a pod of the same name'),
        },
      ],
    },
  ]);
});

test("for a cluster's node, a DaemonSet's equivalent Pod is printed, with what must change in it", async () => {
  await using scope = testScope();
  const validate = validator(scope);
  const converted = await validate(['--cluster', '-'], DAEMON_SET);
  expect(converted.code).toBe(1);
  expect(await validate(['-'], converted.stdout)).toMatchObject({
    code: 0,
    stdout: '-: ok: kube-system/plugin-edge\n',
    stderr: '',
  });
  const { stderr } = await validate(
    ['--cluster', '-'],
    `${DAEMON_SET}      serviceAccountName: plugin\n`,
  );
  expect(stderr).toContain(
    '-:9: error: spec.template.spec.serviceAccountName: a static pod cannot refer',
  );
});

test('what no file has, and a Service that selects nothing, are named with their lines', async () => {
  await using scope = testScope();
  const files = {
    'web.yaml': `${POD}    envFrom:\n    - secretRef: {name: login}\n`,
    'service.yaml':
      'apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec:\n  ports: [{port: 80}]\n  selector: {app: web}\n',
    'secret.yaml':
      'apiVersion: v1\nkind: Secret\nmetadata: {name: logon}\nstringData: {password: hunter2}\n',
  };
  for (const args of [['.'], Object.keys(files).sort()]) {
    const { code, stderr } = await validator(scope, files)(args);
    expect(code).toBe(1);
    expect(stderr.split('\n').slice(-3)).toEqual([
      'service.yaml:6: warning: spec.selector: Service "web" selects nothing: no pod in the namespace default has all of these labels',
      'web.yaml:9: error: spec.containers[0].envFrom[0].secretRef: no file has a Secret "login" in the namespace default; did you mean "logon"?',
      '',
    ]);
  }
  const { stdout } = await validator(scope, files)(['-o', 'json', 'secret.yaml']);
  expect(JSON.parse(stdout).files[0].objects).toEqual([
    { kind: 'Secret', namespace: 'default', name: 'logon' },
  ]);
});
