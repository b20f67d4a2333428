import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { BUSYBOX_IMAGE, program, REPOSITORY, run, spawnOwned, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { eventually } from './lab.js';

/** What an operator types, on a node that runs the example. */
export function kubectlTests(box) {
  const raw = (words) => box.agent.kubectl(...words.split(' '));

  test('kubectl gets and describes each kind', async () => {
    const listed = await box.kubectl('get all,nodes,ns,cm,secrets,pvc,ep,endpointslices -o wide');
    for (const row of [
      /pod\/db-0 +1\/1 +Running/,
      /service\/db +ClusterIP +None +<none> +6379\/TCP/,
      /service\/web +NodePort +10\.96\.\S+ +<none> +80:30080\/TCP .* app=web/,
      /deployment.apps\/web +2\/2 +2 +2 .* busybox:1.36/,
      /statefulset.apps\/db +1\/1/,
      /cronjob.batch\/nightly/,
      /node\/node +Ready .* v1\.34.* containerd:\/\/1/,
      /namespace\/default +Active/,
      /configmap\/web +2/,
      /secret\/db +Opaque +1/,
      /persistentvolumeclaim\/data-db-0 +Bound +pvc-\S+ +1Gi +RWO/,
      /endpoints\/web +10\.88\.\S+:8080,10\.88\.\S+:8080/,
    ])
      expect(listed).toMatch(row);
    const described = await box.kubectl('describe all,nodes,ns,cm,secrets,pvc');
    for (const line of [
      /Replicas: +2 desired \| 2 updated \| 2 total \| 2 available/,
      /Endpoints: +10\.88\.\S+:8080,10\.88\.\S+:8080/,
      /Used By: +db-0/,
      /password: +9 bytes/,
      /Non-terminated Pods: +\(3 in total\)/,
      /Normal +SuccessfulCreate .* Created pod: db-0/,
      /Normal +Started .* Started container redis/,
    ])
      expect(described).toMatch(line);
    expect((await raw('get deploy wbe')).stderr).toContain('deployments.apps "wbe" not found');
  });

  test('kubectl 1.20 does too', async () => {
    const env = { KUBECONFIG: await box.agent.kubeconfig(), HOME: tempDir(box.scope) };
    const older = (words) => run(box.scope, program('kubectl-1.20'), words.split(' '), { env });
    expect((await older('get all')).stdout).toMatch(/deployment.apps\/web +2\/2/);
    expect((await older('describe svc/web')).stdout).toMatch(/Endpoints: +10\.88/);
    expect((await older('auth can-i list deploy')).stdout).toBe('yes\n');
  });

  test('kubectl has top, events, logs by workload and can-i', async () => {
    expect(await box.kubectl('top node')).toMatch(/node +\d+m +\d+% +[1-9]\d*Mi/);
    expect(await box.kubectl('top pods -l app=db --containers')).toMatch(
      /^POD.*\ndb-0 +redis +\d+m +\d+Mi *\n$/,
    );
    expect(await box.kubectl('events --for deploy/web')).toMatch(
      /SuccessfulCreate +Deployment\/web +Created pod: web-/,
    );
    expect(await box.kubectl('logs sts/db')).toContain('Ready to accept connections');
    await box.kubectl('logs deploy/web');
    expect(await box.kubectl('auth can-i create pods --subresource exec')).toBe('yes\n');
    expect(await box.kubectl('auth can-i watch cronjobs')).toBe('yes\n');
    expect((await raw('auth can-i delete pods')).stdout).toMatch(`no - this is a node`);
    expect(await box.kubectl('auth can-i --list')).toMatch(/deployments.apps .*\[get list watch\]/);
  });

  test('each write is refused, with the directory', async () => {
    const before = await box.running();
    for (const words of [
      `apply -f ${join(REPOSITORY, 'examples/visits/web.yaml')}`,
      `apply --server-side -f ${join(REPOSITORY, 'examples/visits/config.yaml')}`,
      'create configmap other',
      'delete pod db-0',
      'scale deploy/web --replicas 3',
      'rollout restart deploy/web',
    ]) {
      expect(await raw(words), words).toMatchObject({
        code: 1,
        stderr: expect.stringContaining(box.agent.manifestDir),
      });
    }
    expect(await box.running()).toEqual(before);
  });

  test('k9s shows the pods, a log and a shell', async () => {
    await using scope = testScope();
    const home = tempDir(scope);
    writeFileSync(join(home, 'config.yaml'), 'k9s: { skipLatestRevCheck: true }');
    const env = {
      KUBECONFIG: await box.agent.kubeconfig(),
      HOME: home,
      K9S_CONFIG_DIR: home,
      TERM: 'xterm',
      USER: 'operator',
    };
    const command = `stty rows 50 cols 200; exec ${program('k9s')} --headless --splashless -n default -c 'pods app=db'`;
    const k9s = spawnOwned(scope, 'script', ['-qec', command, '/dev/null'], { env, label: 'k9s' });
    const press = (keys) => k9s.child.stdin.write(keys);
    await k9s.waitForOutput(/db-0.*Running/s, 60_000);
    press('s');
    await k9s.waitForOutput('/ $', 60_000);
    press('echo $((6 * 7))-$HOSTNAME; exit\n');
    await k9s.waitForOutput(/42-db-0.*db-0.*Running/s, 60_000);
    press('l');
    await k9s.waitForOutput(/accept.*connections/s, 60_000);
    press('\x03');
    await k9s.exited;
  });

  test('kubectl debug adds a container that sees its target', async () => {
    const [target] = await box.running('db-');
    await box.kubectl(
      `debug db-0 --profile general --image ${BUSYBOX_IMAGE} --target redis -c look -- ps`,
    );
    await eventually(async () => (await raw('logs db-0 -c look')).stdout).toMatch(
      / 1 999 +.*redis-server/,
    );
    await eventually(() => box.running('db-')).toEqual([target]);
    expect(
      (await raw(`debug db-0 --profile general --image ${BUSYBOX_IMAGE} --target ridis`)).stderr,
    ).toContain('no container "ridis"');
  });
}
