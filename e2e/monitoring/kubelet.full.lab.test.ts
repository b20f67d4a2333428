import { once } from 'node:events';
import { get } from 'node:https';
import { text } from 'node:stream/consumers';
import { testScope } from '@caulk/scope/testing';
import { clusterKubeletConfig, joinNode, startControlPlane } from '@caulk/tools/cluster';
import { describeWith, startContainerd, startKubelet } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { admin, eventually, NEEDS, PODS as POD_PATH } from '../cluster/support.js';
import { tokenOf } from '../workloads/access.js';
import { compareMetrics } from './compare.js';
import { PODS } from './pods.js';
import { PATHS, startPrometheus } from './prometheus.js';
import { expectAnswers } from './queries.js';

const CONFIG = {
  cgroupsPerQOS: true,
  enforceNodeAllocatable: ['pods'],
  containerLogMaxSize: '20Mi',
};

async function pageOf(path, token) {
  const options = {
    rejectUnauthorized: false,
    agent: false,
    headers: { authorization: `Bearer ${token}` },
  };
  const [response] = await once(get(`https://127.0.0.1:10250${path}`, options), 'response');
  const body = await text(response);
  expect(response.statusCode, body).toBe(200);
  return body;
}

describeWith([...NEEDS, 'kubelet', 'prometheus'], 'monitoring across a switch', () => {
  test('the same queries, series and settings hold under the kubelet and then under Caulk', async () => {
    await using scope = testScope();
    const plane = await startControlPlane(scope);
    const cluster = admin(scope, plane);
    const token = await tokenOf(cluster, 'scraper');
    await cluster.kubectl(
      'create clusterrole scraper --verb=get --resource=nodes/metrics,nodes/configz,nodes/healthz',
    );
    await cluster.kubectl(
      'create clusterrolebinding scraper --clusterrole=scraper --serviceaccount=default:scraper',
    );
    const containerd = await startContainerd(scope);
    const kubelet = await startKubelet(scope, {
      containerd,
      config: clusterKubeletConfig(plane, CONFIG),
      args: [
        `--kubeconfig=${await plane.nodeKubeconfig('node')}`,
        `--containerd=${containerd.socket}`,
      ],
    });
    for (const pod of Object.values(PODS)) await cluster.create(POD_PATH, pod);
    const query = await startPrometheus(scope, {
      authorization: { credentials: token },
      tls_config: { insecure_skip_verify: true },
    });
    const observe = async (window) => {
      await expectAnswers(query, window);
      const pages = await Promise.all(PATHS.map((path) => pageOf(path, token)));
      return {
        metrics: pages.join(''),
        config: JSON.parse(await pageOf('/configz', token)).kubeletconfig,
      };
    };
    // The kubelet has no health checks to show until one is asked for.
    await eventually(() => pageOf('/healthz', token)).toBe('ok');
    // cAdvisor reads a cgroup only every 10 to 20 s.
    const before = await observe('45s');
    await kubelet.stop();
    await eventually(() => query('up == 1')).toEqual([]);

    await joinNode(scope, plane, { containerd, rootDir: kubelet.rootDir, config: CONFIG });
    await eventually(() => query('caulk_up')).not.toEqual([]);
    const after = await observe('5s');

    const { compared, ...differences } = compareMetrics(before.metrics, after.metrics);
    expect(differences).toEqual({ missing: [], extra: [], differing: [] });
    expect(compared).toBeGreaterThan(400);
    // Each agent has been given a manifest directory of its own.
    const { staticPodPath: _own, ...shown } = after.config;
    const inBoth = Object.entries(shown).filter(([field]) => field in before.config);
    expect(inBoth.length).toBeGreaterThan(40);
    expect(Object.fromEntries(inBoth)).toMatchObject(
      Object.fromEntries(inBoth.map(([field]) => [field, before.config[field]])),
    );
  });
});
