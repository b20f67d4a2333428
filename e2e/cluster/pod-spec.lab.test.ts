import { createPrivateKey, createPublicKey, X509Certificate } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { GATES_OFF_BY_DEFAULT, joinNode, startControlPlane } from '@caulk/tools/cluster';
import { BUSYBOX_IMAGE, describeWith, NODE_NAME, runOk, tempDir } from '@caulk/tools/lab';
import { afterEach, expect, test } from 'vitest';
import {
  admin,
  container,
  containerIdOf,
  eventually,
  filesOfPods,
  isReady,
  NEEDS,
  pod,
  PODS,
  POLITE,
  runtimeOf,
  shared,
} from './support.js';

const BUNDLES = '/apis/certificates.k8s.io/v1beta1/clustertrustbundles';
const REQUESTS = '/apis/certificates.k8s.io/v1alpha1/namespaces/default/podcertificaterequests';
const SIGNER = 'caulk.example/signer';
const MOUNTED = { volumeMounts: [{ name: 'data', mountPath: '/data' }] };

const projecting = (...sources) => ({
  containers: [container(POLITE, MOUNTED)],
  volumes: [{ name: 'data', projected: { sources } }],
});

/** A certificate authority that stands in for a signer's controller. */
async function newAuthority(scope) {
  const cwd = tempDir(scope);
  const openssl = (line) => runOk(scope, 'openssl', line.split(' '), { cwd });
  await openssl('req -x509 -newkey ed25519 -nodes -subj /CN=ca -keyout ca.key -out ca.crt');
  return {
    pem: readFileSync(join(cwd, 'ca.crt'), 'utf8'),
    async statusFor({ pkixPublicKey }) {
      const key = createPublicKey({
        key: pkixPublicKey,
        encoding: 'base64',
        format: 'der',
        type: 'spki',
      });
      writeFileSync(join(cwd, 'pod.pub'), key.export({ type: 'spki', format: 'pem' }));
      await openssl(
        'x509 -new -force_pubkey pod.pub -subj /CN=pod -CA ca.crt -CAkey ca.key -days 1 -out pod.crt',
      );
      const certificateChain = readFileSync(join(cwd, 'pod.crt'), 'utf8');
      const { validFrom, validTo } = new X509Certificate(certificateChain);
      const [notBefore, notAfter] = [new Date(validFrom), new Date(validTo)];
      const beginRefreshAt = new Date(notBefore.getTime() + 3_600_000);
      const conditions = [
        {
          type: 'Issued',
          status: 'True',
          reason: 'Test',
          message: '',
          lastTransitionTime: notBefore,
        },
      ];
      return { certificateChain, notBefore, notAfter, beginRefreshAt, conditions };
    },
  };
}

describeWith(NEEDS, 'the newer fields of a pod', () => {
  const lab = shared(async (scope) => {
    const plane = await startControlPlane(scope, {
      featureGates: GATES_OFF_BY_DEFAULT.map((gate) => `${gate}=true`),
    });
    const node = await joinNode(scope, plane);
    const cluster = admin(scope, plane);
    await cluster.nodeIsReady();
    return { plane, ...node, ...cluster, ...runtimeOf(scope, node.containerd) };
  });
  const add = (name, spec = {}) => lab.create(PODS, pod(name, { nodeName: NODE_NAME, ...spec }));
  const statusOf = async (name) => (await lab.getPod(name)).status;
  const hasEvent = (name, text) =>
    eventually(async () => (await lab.eventsOf(name)).join('\n')).toContain(text);

  afterEach(async () => {
    for (const { metadata } of await lab.podsOf())
      await lab.remove(`${PODS}/${metadata.name}`, { gracePeriodSeconds: 0 });
    await eventually(() => lab.sandboxes()).toEqual([]);
    await eventually(() => filesOfPods(lab.agent)).toEqual([]);
    await eventually(async () => (await lab.agent.caulk('leaks')).stdout).toBe('No leaks.\n');
    expect(lab.agent.errors()).toEqual([]);
  });

  test("kubectl debug sees its target's processes, and its container neither restarts nor counts", async () => {
    await add('web', { containers: [container('exec sleep 4321')] });
    const web = await lab.ready('web');
    const debug = (name, ...rest) =>
      lab.kubectl([
        'debug',
        'web',
        `--image=${BUSYBOX_IMAGE}`,
        '--profile=general',
        '-c',
        name,
        ...rest,
      ]);
    const stateOf = async (name) =>
      (await statusOf('web')).ephemeralContainerStatuses?.find((each) => each.name === name);

    await debug('look', '--target=main', '--', 'sh', '-c', 'ps; exit 3');
    await eventually(() => stateOf('look')).toMatchObject({
      state: { terminated: { exitCode: 3 } },
    });
    expect(await lab.kubectl('logs web -c look')).toContain('sleep 4321');
    await debug('stay', '--', 'sh', '-c', POLITE);
    await eventually(async () => (await stateOf('stay'))?.state).toHaveProperty('running');

    expect(await lab.kubectl('exec web -c stay -- ps')).not.toContain('sleep 4321');
    expect(await stateOf('look')).toMatchObject({ restartCount: 0, state: { terminated: {} } });
    expect(await lab.getPod('web')).toSatisfy(isReady);
    expect(await lab.running('web')).toContain(containerIdOf(web));
  });

  test('an ephemeral container starts during init, and does not keep a finished pod running', async () => {
    const volumes = [{ name: 'data', emptyDir: {} }];
    const waiting = 'until [ -e /data/go ]; do sleep 0.1; done';
    await add('job', {
      restartPolicy: 'Never',
      volumes,
      initContainers: [container(waiting, { ...MOUNTED, name: 'setup' })],
      containers: [container('true')],
    });

    await lab.patch(`${PODS}/job/ephemeralcontainers`, {
      spec: {
        ephemeralContainers: [container(`touch /data/go; ${POLITE}`, { ...MOUNTED, name: 'help' })],
      },
    });

    await eventually(async () => (await statusOf('job')).phase).toBe('Succeeded');
    expect(await lab.running('job')).toEqual([]);
  });

  test('a restart rule restarts a container for its exit codes alone', async () => {
    const script = '[ -e /data/ran ] && exit 1; touch /data/ran; exit 42';
    const restartPolicyRules = [{ action: 'Restart', exitCodes: { operator: 'In', values: [42] } }];
    await add('rules', {
      restartPolicy: 'Never',
      volumes: [{ name: 'data', emptyDir: {} }],
      containers: [container(script, { ...MOUNTED, restartPolicy: 'Never', restartPolicyRules })],
    });

    await eventually(() => statusOf('rules')).toMatchObject({
      phase: 'Failed',
      containerStatuses: [{ restartCount: 1, state: { terminated: { exitCode: 1 } } }],
    });
  });

  test('a variable comes from a file as Windows saves it, and never from outside its volume', async () => {
    const fromFile = (name, script, more = {}) => {
      const fileKeyRef = { volumeName: 'data', path: 'env', key: 'root', ...more };
      return add(name, {
        hostnameOverride: 'other.example',
        volumes: [{ name: 'data', emptyDir: {} }],
        initContainers: [container(script, { ...MOUNTED, name: 'setup' })],
        containers: [container(POLITE, { env: [{ name: 'V', valueFrom: { fileKeyRef } }] })],
      });
    };
    await using scope = testScope();
    const outside = join(tempDir(scope), 'env');
    writeFileSync(outside, 'root=secret\n');
    await fromFile('saved', String.raw`printf '\357\273\277root=a b\r\n' > /data/env`);
    await fromFile('optional', 'true', { optional: true });
    await fromFile('linked', `ln -s ${outside} /data/env`);

    const shown = async (name) =>
      lab.exec(containerIdOf(await lab.ready(name)), 'sh', '-c', 'echo "${V-unset}" $(hostname)');
    expect(await shown('saved')).toBe('a b other.example\n');
    expect(await shown('optional')).toBe('unset other.example\n');
    await eventually(
      async () => (await statusOf('linked')).containerStatuses?.[0].state.waiting,
    ).toMatchObject({
      reason: 'CreateContainerConfigError',
      message: expect.stringContaining('key "root" not found in file "env"'),
    });
  });

  test('what the runtime lacks is named: a user namespace is refused, and a stop signal reported', async () => {
    await add('mapped', { hostUsers: false });
    await add('signal', {
      os: { name: 'linux' },
      containers: [container(POLITE, { lifecycle: { stopSignal: 'SIGUSR1' } })],
    });

    await hasEvent('mapped', 'the runtime cannot give a pod a user namespace');
    await lab.ready('signal');
    await hasEvent('signal', 'StopSignalNotSupported');
    expect(await lab.sandboxes()).toEqual(['signal']);
  });

  test('trust bundles are chosen by signer and label, and follow a change', async () => {
    await using scope = testScope();
    const [first, second] = [await newAuthority(scope), await newAuthority(scope)];
    const publish = (name, live, trustBundle) =>
      lab.create(BUNDLES, {
        metadata: { name: `${SIGNER.replace('/', ':')}:${name}`, labels: { live } },
        spec: { signerName: SIGNER, trustBundle },
      });
    await publish('a', 'yes', first.pem);
    await publish('b', 'no', second.pem);
    const labelSelector = { matchLabels: { live: 'yes' } };
    await add(
      'trusting',
      projecting(
        { clusterTrustBundle: { signerName: SIGNER, labelSelector, path: 'ca.pem' } },
        { clusterTrustBundle: { name: 'absent', optional: true, path: 'none.pem' } },
      ),
    );
    const id = containerIdOf(await lab.ready('trusting'));
    const read = () => lab.exec(id, 'cat', '/data/ca.pem');
    expect(await read()).toBe(first.pem);

    await publish('c', 'yes', `a comment\n${second.pem}${first.pem}`);

    await eventually(read).toBe([first.pem, second.pem].sort().join(''));
  });

  test.for(['ED25519', 'ECDSAP384', 'RSA3072'])(
    'a pod waits for its %s certificate, and gets the key for it',
    async (keyType) => {
      await using scope = testScope();
      const name = keyType.toLowerCase();
      const authority = await newAuthority(scope);
      const podCertificate = {
        signerName: SIGNER,
        keyType,
        keyPath: 'key',
        certificateChainPath: 'chain',
      };
      await add(name, projecting({ podCertificate }));
      const requests = async () =>
        (await lab.get(REQUESTS)).items.filter(({ spec }) => spec.podName === name);
      await eventually(requests).toHaveLength(1);
      const [request] = await requests();
      expect((await statusOf(name)).phase).toBe('Pending');

      const status = await authority.statusFor(request.spec);
      await lab.plane.api.update(scope, `${REQUESTS}/${request.metadata.name}/status`, {
        ...request,
        status,
      });

      const id = containerIdOf(await lab.ready(name));
      const chain = await lab.exec(id, 'cat', '/data/chain');
      expect(chain).toBe(status.certificateChain);
      const key = createPrivateKey(await lab.exec(id, 'cat', '/data/key'));
      expect(new X509Certificate(chain).checkPrivateKey(key)).toBe(true);
      expect(await requests()).toHaveLength(1);
    },
  );
});
