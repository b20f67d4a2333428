import { testScope } from '@caulk/scope/testing';
import { BUSYBOX_IMAGE, describeWith, startContainerd, startKubelet } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import {
  HEADERS,
  headLines,
  PATHS,
  REPLIES,
  startEndpoints,
} from '../../libs/pod-actions/test/endpoints.js';
import { askAgent } from './node-api.js';

const PATIENT = { timeout: 90_000, interval: 500 };
const KINDS = ['Readiness', 'Liveness'];

describeWith(['containerd', 'kubelet'], 'the real kubelet', () => {
  test("asks and judges as the probes' own tests say", { timeout: 300_000 }, async () => {
    await using scope = testScope();
    const { port, h2Port, heads } = await startEndpoints(scope);
    const kubelet = await startKubelet(scope, {
      containerd: await startContainerd(scope),
      args: ['--v=1'],
    });
    const cases = [
      ...REPLIES.map(([verdict, name], index) => [
        verdict,
        name,
        { port, path: `/reply/${index}` },
      ]),
      ...PATHS.map(([path]) => ['pass', path, { port, path, httpHeaders: HEADERS }]),
      ['pass', 'only HTTP/2', { port: h2Port, scheme: 'HTTPS' }],
    ];
    const placeOf = (index) => [
      `c${Math.floor(index / KINDS.length)}`,
      KINDS[index % KINDS.length],
    ];
    const containers = {};
    for (const [index, [, , httpGet]] of cases.entries()) {
      const [name, kind] = placeOf(index);
      containers[name] ??= { name, image: BUSYBOX_IMAGE, command: ['sleep', '999'] };
      const probe = {
        httpGet: { host: '127.0.0.1', ...httpGet },
        periodSeconds: 2,
        timeoutSeconds: 3,
        failureThreshold: 9_999,
      };
      containers[name][`${kind.toLowerCase()}Probe`] = probe;
    }
    const spec = { hostNetwork: true, containers: Object.values(containers) };
    kubelet.writeManifest('probed.json', {
      apiVersion: 'v1',
      kind: 'Pod',
      metadata: { name: 'probed' },
      spec,
    });

    const verdicts = async () => {
      const { body } = await askAgent('/metrics/probes');
      return cases.map(([, label], index) => {
        const [name, kind] = placeOf(index);
        const has = (result) =>
          new RegExp(
            `^prober_probe_total\\{container="${name}".*probe_type="${kind}",result="${result}"`,
            'm',
          ).test(body);
        if (has('successful')) return ['pass', label];
        if (has('failed')) return ['fail', label];
        const errored = new RegExp(`Probe errored.*probeType="${kind}".*containerName="${name}"`);
        return [errored.test(kubelet.output()) ? 'none' : 'not yet', label];
      });
    };
    await expect.poll(verdicts, PATIENT).toEqual(cases.map((row) => row.slice(0, 2)));
    expect(PATHS.map(([, target]) => heads.get(target))).toEqual(PATHS.map(() => headLines(port)));
    await kubelet.kill();
  });
});
