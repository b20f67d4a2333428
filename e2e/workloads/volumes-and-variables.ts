import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { mountsUnder } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { censusOf, container, eventually, POLITE, PODS } from '../cluster/support.js';
import { CONFIG_MAPS, mountsOf, SECRETS, TOKEN_FILE } from './lab.js';

const field = (path, fieldPath) => ({ path, fieldRef: { fieldPath } });

export function volumeAndVariableTests(lab) {
  test('each kind of volume has its files, follows changes, and goes with the pod', async () => {
    await lab.addConfigMap('settings', { a: 'one', gone: 'soon' }, { binaryData: { raw: 'AP8=' } });
    await lab.addSecret('keys', { key: 'first', other: 'unlisted' });
    const volumes = [
      { name: 'config', configMap: { name: 'settings' } },
      {
        name: 'secret',
        secret: { secretName: 'keys', items: [{ key: 'key', path: 'deep/key', mode: 0o400 }] },
      },
      { name: 'later', configMap: { name: 'later', optional: true } },
      { name: 'about', downwardAPI: { items: [field('labels', 'metadata.labels')] } },
      {
        name: 'all',
        projected: {
          sources: [
            { serviceAccountToken: { path: 'token', audience: 'vault', expirationSeconds: 600 } },
            { configMap: { name: 'settings', items: [{ key: 'a', path: 'a' }] } },
            { secret: { name: 'keys' } },
            { downwardAPI: { items: [field('name', 'metadata.name')] } },
          ],
        },
      },
    ];
    const volumeMounts = [
      ...mountsOf(volumes),
      { name: 'config', mountPath: '/pinned', subPath: 'a' },
    ];
    const securityContext = { runAsUser: 1000, fsGroup: 2000 };
    const spec = { volumes, securityContext, containers: [container(POLITE, { volumeMounts })] };
    const refreshers = async () => (await censusOf(lab.bus, 'pod-runner'))['volume-refresh'] ?? 0;
    const before = await refreshers();
    const running = await lab.runPod('files', spec, { labels: { tier: 'a' } });
    const sh = (script) => lab.sh(running, script);
    const contents = () =>
      sh(
        'for f in config/a secret/deep/key all/a all/key pinned about/labels; do cat /$f; echo; done',
      );

    expect(await contents()).toBe('one\nfirst\none\nfirst\none\ntier="a"\n');
    expect(await sh('echo /config/* /secret/* /all/*; ls /later; od -An -tx1 /config/raw')).toBe(
      '/config/a /config/gone /config/raw /secret/deep /all/a /all/key /all/name /all/other /all/token\n 00 ff\n',
    );
    expect(await sh('stat -Lc "%a %u %g" /config/a /secret/deep/key /all/token')).toBe(
      '644 0 2000\n440 0 2000\n640 1000 2000\n',
    );
    expect(await sh('stat -fc %T /secret /all /about')).toBe('tmpfs\ntmpfs\ntmpfs\n');
    expect(await sh('touch /config/new')).toContain('Read-only');
    const review = { spec: { token: await sh('cat /all/token'), audiences: ['vault'] } };
    expect(
      (await lab.create('/apis/authentication.k8s.io/v1/tokenreviews', review)).status,
    ).toMatchObject({
      audiences: ['vault'],
      user: { extra: { 'authentication.kubernetes.io/pod-uid': [running.metadata.uid] } },
    });
    expect((await lab.askNode('/pods', { token: await sh(`cat ${TOKEN_FILE}`) })).body).toContain(
      'user=system:serviceaccount:default:default',
    );

    await lab.patch(`${CONFIG_MAPS}/settings`, { data: { a: 'two', gone: null } });
    await lab.patch(`${SECRETS}/keys`, { stringData: { key: 'second' } });
    await lab.addConfigMap('later', { arrived: 'yes' });
    await eventually(contents, 20_000).toBe('two\nsecond\ntwo\nsecond\none\ntier="a"\n');
    await eventually(() => sh('ls /config; ls /later'), 20_000).toBe('a\nraw\narrived\n');
    await lab.patch(`${PODS}/files`, { metadata: { labels: { tier: 'b' } } });
    await eventually(() => sh('cat /about/labels'), 20_000).toBe('tier="b"');

    await lab.remove(`${SECRETS}/keys`);
    await lab.hasEvent('files', /^FailedMount: .*volume "secret": secret "keys" not found/);
    await lab.patch(`${CONFIG_MAPS}/settings`, { data: { a: 'three' } });
    await eventually(contents, 20_000).toBe('three\nsecond\ntwo\nsecond\none\ntier="b"\n');
    expect((await lab.getPod('files')).status.containerStatuses[0].restartCount).toBe(0);

    const directory = join(lab.agent.rootDir, 'pods', running.metadata.uid);
    expect(mountsUnder(directory).length).toBeGreaterThan(3);
    expect(await refreshers()).toBe(before + 1);
    await lab.remove(`${PODS}/files`);
    await eventually(() => existsSync(directory)).toBe(false);
    expect(mountsUnder(lab.agent.rootDir).filter((path) => path.startsWith(directory))).toEqual([]);
    expect(await refreshers()).toBe(before);
  });

  test('variables come from objects and Services, and names from the cluster DNS', async () => {
    await lab.addConfigMap(
      'plain',
      { A: 'map', B: 'map', KEPT: '$(A)' },
      { binaryData: { RAW: 'AP8=' } },
    );
    await lab.addSecret('hidden', { B: 'secret' });
    const ports = [{ name: 'sql', port: 5432 }];
    const { spec } = await lab.create('/api/v1/namespaces/default/services', {
      metadata: { name: 'my-db' },
      spec: { ports },
    });
    const envFrom = [
      { configMapRef: { name: 'plain' } },
      { secretRef: { name: 'hidden' } },
      { secretRef: { name: 'hidden' }, prefix: 'P_' },
      { secretRef: { name: 'absent', optional: true } },
    ];
    const env = [
      { name: 'A', valueFrom: { secretKeyRef: { name: 'hidden', key: 'B' } } },
      {
        name: 'NONE',
        valueFrom: { configMapKeyRef: { name: 'plain', key: 'constructor', optional: true } },
      },
      { name: 'URL', value: '$(B)@$(MY_DB_SERVICE_HOST)' },
      { name: 'MY_DB_PORT', value: 'mine' },
    ];
    const [linked, unlinked] = await Promise.all([
      lab.runPod('variables', { containers: [container(POLITE, { env, envFrom })] }),
      lab.runPod('unlinked', { enableServiceLinks: false }),
    ]);
    const variables = (await lab.kubectl('exec variables -- env')).split('\n');
    expect(variables).toEqual(
      expect.arrayContaining([
        ...['A=secret', 'B=secret', 'P_B=secret', 'KEPT=$(A)', `URL=secret@${spec.clusterIP}`],
        ...['MY_DB_PORT=mine', 'MY_DB_SERVICE_PORT_SQL=5432', 'KUBERNETES_SERVICE_HOST=10.96.0.1'],
      ]),
    );
    expect(variables.filter((line) => /^(NONE|RAW)=/.test(line))).toEqual([]);
    expect(await lab.sh(unlinked, 'env | grep SERVICE_HOST')).toBe(
      'KUBERNETES_SERVICE_HOST=10.96.0.1\n',
    );
    expect((await lab.sh(linked, 'cat /etc/resolv.conf')).trim().split('\n').sort()).toEqual([
      'nameserver 10.96.0.10',
      'options ndots:5',
      'search default.svc.cluster.local svc.cluster.local cluster.local',
    ]);
    for (const name of ['variables', 'unlinked']) await lab.remove(`${PODS}/${name}`);
  });

  test('a missing object, and then a missing key, holds the pod until it comes', async () => {
    const volumes = [{ name: 'config', configMap: { name: 'late' } }];
    const env = [{ name: 'X', valueFrom: { configMapKeyRef: { name: 'late', key: 'x' } } }];
    await lab.addPod('held', {
      volumes,
      containers: [container(POLITE, { env, volumeMounts: mountsOf(volumes) })],
    });
    await lab.hasEvent('held', /^FailedMount: volume "config": configmap "late" not found/);
    await lab.addConfigMap('late', { y: '1' });
    await eventually(() => lab.waitingOf('held')).toMatchObject({
      reason: 'CreateContainerConfigError',
      message: expect.stringContaining('configmap "late" has no key "x"'),
    });
    await lab.hasEvent('held', /^Failed: .*has no key "x"/);
    await lab.patch(`${CONFIG_MAPS}/late`, { data: { x: '2' } });
    const running = await lab.ready('held');
    await eventually(() => lab.sh(running, 'echo $X $(cat /config/x)')).toBe('2 2\n');
    await lab.remove(`${PODS}/held`);
  });

  test('what is unsupported is named in an Event', async () => {
    const iscsi = { targetPortal: 'san.invalid', iqn: 'iqn.2001-04.invalid.san:disk', lun: 0 };
    const volumes = [{ name: 'disk', iscsi }];
    await lab.addPod('iscsi', {
      volumes,
      containers: [container(POLITE, { volumeMounts: mountsOf(volumes) })],
    });
    await lab.hasEvent('iscsi', /^Unsupported: spec\.volumes\[0\]\.iscsi is not supported/);
    expect((await lab.getPod('iscsi')).status.phase).not.toBe('Running');
    await lab.remove(`${PODS}/iscsi`);
  });
}
