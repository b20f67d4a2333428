import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { gunzipSync } from 'node:zlib';
import { readNodeUsage, readProbeMetrics } from '@caulk/contracts';
import { testScope } from '@caulk/scope/testing';
import { loadConfig } from '@caulk/service';
import { describeWith, freePort, tempDir } from '@caulk/tools/lab';
import { expect, test, vi } from 'vitest';
import { policyOf } from '../src/access/policy.js';
import { kubeletConfigOf } from '../src/configz.js';
import { startProxy } from './proxy.js';

vi.mock('../src/access/policy.js', { spy: true });

const labels = {
  container: 'main',
  id: '/a',
  image: 'we"b\n\\',
  name: 'n',
  namespace: 'ns',
  pod: 'p',
};
const USAGE = {
  machine: { labels: { boot_id: 'b' }, figures: { cpu_cores: 2 } },
  cgroups: [
    {
      labels,
      figures: { cpu_usage_seconds_total: 1.5 },
      devices: { '/dev/sda': { fs_reads_total: 3 } },
      interfaces: {},
    },
  ],
};

async function startReadOnly(scope) {
  const port = await freePort();
  const proxy = await startProxy(scope, { readOnlyPort: port });
  const ask = async (path, options = {}) => {
    const sent = request({ host: '127.0.0.1', port, path, agent: false, ...options });
    const [response] = await once(sent.end(), 'response');
    return { status: response.statusCode, headers: response.headers, body: await buffer(response) };
  };
  return { ...proxy, ask };
}

describeWith(['nats-server'], "the node's monitoring routes", () => {
  test("each needs the kubelet's subresource", async () => {
    await using scope = testScope();
    vi.mocked(policyOf).mockReturnValueOnce({ anonymous: false, authorize: async () => false });
    const { get } = await startProxy(scope);
    const needs = async (path) => /verb=get.*\[(.*)\]/.exec((await get(path)).body)[1];
    for (const page of ['cadvisor', 'probes', 'slis'])
      expect(await needs(`/metrics/${page}`)).toBe('metrics');
    expect(await needs('/configz')).toBe('configz proxy');
    expect([await needs('/logs'), await needs('/logs/pods/a')]).toEqual(['log', 'log']);
  });

  test('the read-only port shows pods and figures to anyone, and nothing else', async () => {
    await using scope = testScope();
    const { ask, bus } = await startReadOnly(scope);
    bus.handle(scope, readProbeMetrics, () => ({ text: '' }));
    await bus.flush();
    for (const path of [
      '/pods',
      '/metrics',
      '/metrics/probes',
      '/metrics/resource',
      '/metrics/slis',
    ]) {
      expect((await ask(path)).status, path).toBe(200);
    }
    const upgrade = { headers: { Connection: 'Upgrade', Upgrade: 'SPDY/3.1' } };
    for (const [path, options] of [
      ['/configz'],
      ['/logs/'],
      ['/runningpods'],
      ['/api/v1/pods'],
      ['/containerLogs/default/web/main'],
      ['/run/default/web/main?cmd=id', { method: 'POST' }],
      ['/exec/default/web/main?command=id&output=1', upgrade],
    ]) {
      expect(String((await ask(path, options)).body)).toContain(
        'this read-only port does not serve',
      );
    }
  });

  test("cAdvisor's page fails while pod-runner is away, and keeps a label's text as text", async () => {
    await using scope = testScope();
    const { ask, bus } = await startReadOnly(scope);
    expect((await ask('/metrics/cadvisor')).status).toBe(503);
    expect(String((await ask('/metrics/slis')).body)).toContain(
      'kubernetes_healthcheck{name="pod-runner",type="healthz"} 0',
    );
    bus.handle(scope, readNodeUsage, () => USAGE);
    await bus.flush();
    const plain = await ask('/metrics/cadvisor', { headers: { 'Accept-Encoding': 'gzip;q=0' } });
    const pairs = String.raw`container="main",id="/a",image="we\"b\n\\",name="n",namespace="ns",pod="p"`;
    expect(String(plain.body).match(/^\w.*/gm)).toEqual([
      `container_cpu_usage_seconds_total{${pairs},cpu="total"} 1.5`,
      `container_fs_reads_total{${pairs},device="/dev/sda"} 3`,
      'machine_cpu_cores{boot_id="b"} 2',
    ]);
    const packed = await ask('/metrics/cadvisor', { headers: { 'Accept-Encoding': 'br, gzip' } });
    expect(gunzipSync(packed.body)).toEqual(plain.body);
  });

  test("/configz has the settings in force, and not the broker's password", async () => {
    await using scope = testScope();
    const { get } = await startProxy(scope, { streamIdleTimeoutMs: 0 });
    const { body } = await get('/configz');
    expect(body).not.toContain('nats://');
    expect(JSON.parse(body).kubeletconfig).toMatchObject({
      address: '127.0.0.1',
      readOnlyPort: 0,
      authentication: {
        anonymous: { enabled: false },
        webhook: { enabled: false, cacheTTL: '2m0s' },
      },
      authorization: { mode: 'AlwaysAllow' },
      streamingConnectionIdleTimeout: '0s',
    });
  });
});

test('what /configz shows is a config file that gives the same settings', async () => {
  await using scope = testScope();
  const file = join(tempDir(scope), 'config.json');
  const shownFor = (fields) => {
    writeFileSync(
      file,
      JSON.stringify({
        apiVersion: 'kubelet.config.k8s.io/v1beta1',
        kind: 'KubeletConfiguration',
        ...fields,
      }),
    );
    return kubeletConfigOf(loadConfig(['--config', file], {}).config);
  };
  const given = {
    evictionSoft: { 'memory.available': '1Gi' },
    evictionSoftGracePeriod: { 'memory.available': '1m30.5s' },
    fileCheckFrequency: '250ms',
    imageMinimumGCAge: '26h0m0s',
    containerLogMaxSize: '50Mi',
    cpuManagerPolicy: 'static',
    cpuManagerPolicyOptions: { 'full-pcpus-only': 'true' },
    reservedSystemCPUs: '0-1,8',
    registerWithTaints: [{ key: 'a', value: 'b', effect: 'NoSchedule' }],
  };
  const shown = shownFor(given);
  expect(shown).toMatchObject(given);
  expect(shownFor(shown)).toEqual(shown);
});
