import { networkInterfaces } from 'node:os';
import { expect, test } from 'vitest';
import { eventually } from '../cluster/support.js';

const RBAC = '/apis/rbac.authorization.k8s.io/v1';
const ACCOUNTS = '/api/v1/namespaces/default/serviceaccounts';

export async function tokenOf(lab, name) {
  await lab.create(ACCOUNTS, { metadata: { name } });
  return (await lab.create(`${ACCOUNTS}/${name}/token`, { spec: {} })).status.token;
}

export function accessTests(lab) {
  const grant = async (name, verbs, resources) => {
    const rules = [{ apiGroups: [''], verbs, resources, resourceNames: [lab.name] }];
    await lab.create(`${RBAC}/clusterroles`, { metadata: { name }, rules });
    await lab.create(`${RBAC}/clusterrolebindings`, {
      metadata: { name },
      roleRef: { kind: 'ClusterRole', name },
      subjects: [{ kind: 'ServiceAccount', namespace: 'default', name }],
    });
  };
  const statusOf = async (path, token, more = {}) =>
    (await lab.askNode(path, { token, ...more })).status;
  const reviews = (kind) => lab.proxy.requests.filter((line) => line.endsWith(kind)).length;

  test('a token has the rights that RBAC gives it, and is reviewed once', async () => {
    expect(await statusOf('/pods', '')).toBe(401);
    expect(await statusOf('/pods', 'not-a-token')).toBe(401);
    for (const { address: host } of networkInterfaces().lo) {
      expect(await statusOf('/pods', '', { host })).toBe(401);
    }
    const token = await tokenOf(lab, 'scraper');
    const tokenReviews = reviews('/tokenreviews');
    expect(await lab.askNode('/pods', { token })).toEqual({
      status: 403,
      body: 'Forbidden (user=system:serviceaccount:default:scraper, verb=get, resource=nodes, subresource(s)=[pods proxy])',
    });

    await grant('scraper', ['get'], ['nodes/metrics', 'nodes/pods']);
    await eventually(() => statusOf('/pods', token)).toBe(200);
    const accessReviews = reviews('/subjectaccessreviews');
    const burst = Array.from({ length: 10 }, () => statusOf('/metrics/resource', token));
    expect(await Promise.all(burst)).toEqual(Array(10).fill(200));
    expect(reviews('/subjectaccessreviews')).toBe(accessReviews + 1);
    expect(reviews('/tokenreviews')).toBe(tokenReviews + 1);
    expect(await statusOf('/stats/summary', token)).toBe(403);
    expect(await statusOf('/containerLogs/default/any/main', token)).toBe(403);
  });

  test('the right to read is no right to exec, even by GET', async () => {
    const token = await tokenOf(lab, 'reader');
    await grant('reader', ['get'], ['nodes/proxy']);
    await eventually(() => statusOf('/pods', token)).toBe(200);
    const headers = {
      authorization: `Bearer ${token}`,
      connection: 'Upgrade',
      upgrade: 'SPDY/3.1',
    };
    for (const path of ['/exec/default/any/main', '/api/v1/namespaces/default/pods/any/exec']) {
      expect(await lab.askNode(path, { headers })).toEqual({
        status: 403,
        body: expect.stringContaining('verb=create'),
      });
    }
  });

  test("with no API server, what is remembered holds, and the node's administrator gets in", async () => {
    const [known, unknown] = [await tokenOf(lab, 'known'), await tokenOf(lab, 'unknown')];
    await grant('known', ['get'], ['nodes/pods', 'nodes/stats']);
    await eventually(() => statusOf('/pods', known)).toBe(200);
    lab.proxy.setFault('down');
    try {
      expect(await statusOf('/pods', known)).toBe(200);
      expect(await statusOf('/stats/summary', known)).toBe(500);
      expect(await statusOf('/pods', unknown)).toBe(401);
      expect(await lab.agent.kubectl('get', 'pods')).toMatchObject({ code: 0 });
    } finally {
      lab.proxy.setFault('none');
    }
    // A failure was not remembered.
    expect(await statusOf('/pods', unknown)).toBe(403);
    expect(await statusOf('/stats/summary?only_cpu_and_memory=true', known)).toBe(200);
  });
}
