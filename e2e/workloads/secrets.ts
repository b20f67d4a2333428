import { randomUUID } from 'node:crypto';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { inspectionOf, podsSnapshot, servicesOf } from '@caulk/contracts';
import { testScope } from '@caulk/scope/testing';
import { gatherMetrics } from '@caulk/service';
import { expect, test } from 'vitest';
import { container, eventually, POLITE, PODS } from '../cluster/support.js';
import { mountsOf, SECRETS, TOKEN_FILE } from './lab.js';
import { PASSWORD, startRegistry } from './registry.js';

/** Every file on the directory's own file system, so not those in a pod's tmpfs. */
function filesOnDisk(directory, device = statSync(directory).dev) {
  return readdirSync(directory, { withFileTypes: true }).flatMap((entry) => {
    const path = join(directory, entry.name);
    try {
      if (entry.isFile()) return [[path, readFileSync(path, 'latin1')]];
      return entry.isDirectory() && statSync(path).dev === device ? filesOnDisk(path, device) : [];
    } catch (error) {
      if (error.code === 'ENOENT') return [];
      throw error;
    }
  });
}

export function secretTests(lab) {
  async function placesThatHave(texts) {
    const inspections = servicesOf(true).map((name) => lab.bus.request(inspectionOf(name), null));
    const places = [
      ...filesOnDisk(lab.agent.rootDir),
      ...filesOnDisk('/var/log/pods'),
      ['the log', lab.agent.logs()],
      ['the live events', JSON.stringify(lab.heard)],
      ['the event history', JSON.stringify(await lab.bus.history())],
      ['the pods snapshot', JSON.stringify(await lab.bus.fetch(podsSnapshot))],
      ['the census', JSON.stringify(await Promise.all(inspections))],
      ['the metrics', await gatherMetrics(lab.bus)],
      ["the cluster's Events", JSON.stringify(await lab.get('/api/v1/events'))],
      ["the cluster's pods", JSON.stringify(await lab.get(PODS))],
    ];
    const forms = texts.flatMap((text) => [text, btoa(text)]);
    return places
      .filter(([, content]) => forms.some((form) => content.includes(form)))
      .map(([place]) => place);
  }

  test('a private image is only for pods that could have pulled it, also after a restart', async () => {
    await using scope = testScope();
    const { host, image } = await startRegistry(scope, lab, { private: 'content' });
    const login = JSON.stringify({ auths: { [host]: { auth: btoa(`user:${PASSWORD}`) } } });
    for (const name of ['owner', 'same-login']) {
      await lab.addSecret(
        name,
        { '.dockerconfigjson': login },
        { type: 'kubernetes.io/dockerconfigjson' },
      );
    }
    const using = (imagePullPolicy, secret?) => ({
      imagePullSecrets: secret && [{ name: secret }],
      containers: [container(POLITE, { image, imagePullPolicy })],
    });
    await lab.runPod('owner', using('IfNotPresent', 'owner'));
    await lab.agent.stop();
    await lab.agent.start();
    await lab.addPod('stranger', using('IfNotPresent'));
    await lab.addPod('no-pull', using('Never'));
    await lab.runPod('friend', using('Never', 'same-login'));
    await eventually(() => lab.waitingOf('stranger'), 30_000).toMatchObject({
      reason: expect.stringMatching(/ErrImagePull|ImagePullBackOff/),
    });
    await eventually(() => lab.waitingOf('no-pull'), 30_000).toMatchObject({
      reason: 'ErrImageNeverPull',
    });
    for (const name of ['owner', 'stranger', 'no-pull', 'friend'])
      await lab.remove(`${PODS}/${name}`);
  });

  test('a pull secret opens a registry, and no secret is written down anywhere', async () => {
    await using scope = testScope();
    const { host, image } = await startRegistry(scope, lab);
    const [first, second] = [randomUUID(), randomUUID()];
    const login = JSON.stringify({ auths: { [host]: { auth: btoa(`user:${PASSWORD}`) } } });
    const type = 'kubernetes.io/dockerconfigjson';
    await lab.addSecret('login', { '.dockerconfigjson': login }, { type });
    await lab.addSecret('vault', { PASSWORD: first });
    await lab.addSecret('awkward', { binary: `${first}\0`, path: `${first}${'x'.repeat(300)}` });
    const from = (name, key) => [{ name: 'VALUE', valueFrom: { secretKeyRef: { name, key } } }];
    const volumes = [
      { name: 'secret', secret: { secretName: 'vault' } },
      { name: 'projected', projected: { sources: [{ secret: { name: 'vault' } }] } },
    ];
    const pulled = { image, imagePullPolicy: 'Always' };
    const uses = {
      ...pulled,
      envFrom: [{ secretRef: { name: 'vault' } }],
      volumeMounts: mountsOf(volumes),
    };
    // Each of these has an error that would quote the value, if nothing prevented it.
    const mistakes = {
      'no-login': {
        imagePullSecrets: [{ name: 'vault' }, { name: 'typo' }],
        containers: [container(POLITE, pulled)],
      },
      'not-text': { containers: [container(POLITE, { env: from('awkward', 'binary') })] },
      'no-program': {
        restartPolicy: 'Never',
        containers: [
          container('', {
            command: ['client --password=$(VALUE)'],
            env: from('vault', 'PASSWORD'),
          }),
        ],
      },
      'long-path': {
        volumes: [{ name: 'scratch', emptyDir: {} }],
        containers: [
          container(POLITE, {
            env: from('awkward', 'path'),
            volumeMounts: [{ name: 'scratch', mountPath: '/scratch', subPathExpr: '$(VALUE)' }],
          }),
        ],
      },
    };
    for (const [name, spec] of Object.entries(mistakes)) await lab.addPod(name, spec);
    const running = await lab.runPod('keeper', {
      volumes,
      imagePullSecrets: [{ name: 'typo' }, { name: 'login' }],
      containers: [container(POLITE, uses)],
    });
    await lab.hasEvent('keeper', /^Pulled: /);
    await lab.hasEvent(
      'no-login',
      /secret "vault" was passed over: its type.*secret "typo" was passed over: it does not exist/,
    );
    await lab.hasEvent('not-text', /variable VALUE, from secret "awkward", is not text/);
    await lab.hasEvent('long-path', /"\$\(VALUE\)" cannot be used/);
    await eventually(
      async () =>
        (await lab.getPod('no-program')).status.containerStatuses?.[0].state.terminated?.message,
    ).toContain('"client --password=$(VALUE)" could not be started');
    await lab.patch(`${SECRETS}/vault`, { stringData: { PASSWORD: second } });
    await eventually(() =>
      lab.sh(running, 'echo $PASSWORD; cat /secret/PASSWORD /projected/PASSWORD'),
    ).toBe(`${first}\n${second}${second}`);
    const token = await lab.sh(running, `cat ${TOKEN_FILE}`);
    expect((await lab.askNode('/pods', { token })).status).toBe(403);

    // The search does reach these places: it finds what is no secret.
    await eventually(() => placesThatHave(['no-program'])).toEqual(
      expect.arrayContaining([
        ...['the log', 'the live events', 'the event history', "the cluster's Events"],
        expect.stringMatching(/caulk\/broker\/.*\.blk$/),
        expect.stringMatching(/caulk\/pod-runner\/.*run-/),
      ]),
    );
    expect(
      await placesThatHave([first, second, token, login, PASSWORD, `user:${PASSWORD}`]),
    ).toEqual([]);
    for (const name of ['keeper', ...Object.keys(mistakes)]) await lab.remove(`${PODS}/${name}`);
  });
}
