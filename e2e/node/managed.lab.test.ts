import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { joinNode, startControlPlane } from '@caulk/tools/cluster';
import { describeWith, startAgent, startContainerd } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { answering, writeProviders } from '../../apps/pod-runner/test/images/provider-script.js';
import { startRegistry } from '../../apps/pod-runner/test/images/support.js';
import {
  admin,
  busOf,
  container,
  eventually,
  NEEDS,
  pod,
  PODS,
  POLITE,
  shared,
} from '../cluster/support.js';

const HEAD = { apiVersion: 'kubelet.config.k8s.io/v1beta1', kind: 'KubeletConfiguration' };
const PROGRAMS = [...NEEDS, 'docker-registry'];
const RBAC = '/apis/rbac.authorization.k8s.io/v1';

describeWith(PROGRAMS, 'a managed node', () => {
  const lab = shared(async (scope) => {
    const plane = await startControlPlane(scope);
    return { plane, ...admin(scope, plane) };
  });
  const addPod = (name, spec) =>
    lab.create(PODS, pod(name, { terminationGracePeriodSeconds: 1, ...spec }));
  const removePods = async (...names) => {
    for (const name of names) await lab.remove(`${PODS}/${name}`);
    for (const name of names) await lab.gone(name);
  };

  test("an image that is pulled with a pod's token is only for its service account", async () => {
    await using scope = testScope();
    const containerd = await startContainerd(scope);
    const { host, push } = await startRegistry(scope, containerd, { password: true });
    await push('private:1', { Env: ['PRIVATE=1'] });
    const { args, requestsTo } = writeProviders(scope, {
      cloud: {
        matchImages: [host],
        // As a cloud would, it trusts one account.
        script: `case $(echo "$REQUEST" | cut -d'"' -f16 | cut -d. -f2 | base64 -d) in
          *default:owner*) WORD=secret ;; *) WORD=hunter2 ;; esac
          ${answering({ [host]: { username: 'user', password: '$WORD' } })}`,
        tokenAttributes: {
          serviceAccountTokenAudience: 'registry',
          cacheType: 'ServiceAccount',
          requireServiceAccount: true,
          optionalServiceAccountAnnotationKeys: ['example.com/role'],
        },
      },
    });
    await lab.create(`${RBAC}/clusterroles`, {
      metadata: { name: 'audience' },
      rules: [
        {
          verbs: ['request-serviceaccounts-token-audience'],
          apiGroups: [''],
          resources: ['registry'],
        },
      ],
    });
    await lab.create(`${RBAC}/clusterrolebindings`, {
      metadata: { name: 'audience' },
      roleRef: { kind: 'ClusterRole', name: 'audience' },
      subjects: [{ kind: 'Group', name: 'system:nodes' }],
    });
    await lab.create('/api/v1/namespaces/default/serviceaccounts', {
      metadata: { name: 'owner', annotations: { 'example.com/role': 'puller', other: 'x' } },
    });
    const { agent } = await joinNode(scope, lab.plane, {
      containerd,
      args: [...args, '--log-level=debug'],
    });
    const using = (serviceAccountName, imagePullPolicy) => ({
      nodeName: 'node',
      serviceAccountName,
      containers: [container(POLITE, { image: `${host}/private:1`, imagePullPolicy })],
    });

    await addPod('owner', using('owner', 'IfNotPresent'));
    await lab.ready('owner');
    await addPod('friend', using('owner', 'Never'));
    await addPod('stranger', using('default', 'IfNotPresent'));
    await lab.ready('friend');
    await eventually(() => lab.eventsOf('stranger')).toContainEqual(expect.stringContaining('401'));

    const tokens = requestsTo('cloud').map(({ serviceAccountToken }) => serviceAccountToken);
    expect(
      tokens.map((token) => JSON.parse(Buffer.from(token.split('.')[1], 'base64url'))),
    ).toMatchObject(
      ['owner', 'stranger'].map((name) => ({
        aud: ['registry'],
        'kubernetes.io': { pod: { name } },
      })),
    );
    expect(requestsTo('cloud').map((each) => each.serviceAccountAnnotations)).toEqual([
      { 'example.com/role': 'puller' },
      undefined,
    ]);
    const written = [
      agent.logs(),
      JSON.stringify(await (await busOf(scope, { agent, name: 'node' })).history()),
      JSON.stringify([await lab.get('/api/v1/events'), await lab.get(PODS)]),
      readFileSync(join(agent.rootDir, 'caulk/pod-runner/image-pulls.json'), 'utf8'),
    ];
    for (const text of written) {
      expect(text).toContain('owner');
      for (const secret of [...tokens, 'hunter2', btoa('user:secret')])
        expect(text).not.toContain(secret);
    }
    await removePods('owner', 'friend', 'stranger');
    expect((await agent.caulk('leaks')).code).toBe(0);
  });

  test('the agent takes its OOM score and its form of log, and says what it cannot have', async () => {
    await using scope = testScope();
    const kubeletConfig = {
      ...HEAD,
      oomScoreAdj: 123,
      maxOpenFiles: 2 ** 32,
      logging: { format: 'text' },
    };
    const agent = await startAgent(scope, { kubeletConfig, split: true });
    expect(readFileSync(`/proc/${agent.pid}/oom_score_adj`, 'utf8')).toBe('123\n');
    expect(agent.logs()).toMatch(/^[\d:]+ warn +caulk +maxOpenFiles has no effect .*LimitNOFILE/m);
    expect(agent.logs()).not.toMatch(/^\{/m);
  });
});
