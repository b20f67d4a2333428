import { join } from 'node:path';
import { getApiAccess } from '@caulk/contracts';
import { testScope } from '@caulk/scope/testing';
import { stateDirOf } from '@caulk/service';
import { describeWith } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { startNode } from '../pods/node.js';
import { PODS } from './pods.js';
import { PATHS, startPrometheus } from './prometheus.js';
import { expectAnswers } from './queries.js';

const PATIENT = { timeout: 60_000, interval: 250 };

describeWith(['containerd', 'nats-server', 'prometheus'], 'a real Prometheus', () => {
  test("answers kube-prometheus' queries, and a gone pod's series go with it", async () => {
    await using scope = testScope();
    const { agent, bus, expectClean } = await startNode(scope, { split: true });
    const { authorityFile, clientFile } = await (await bus()).request(getApiAccess, null);
    const pathOf = (file) => join(stateDirOf(agent.rootDir, 'stream-proxy'), file);
    const query = await startPrometheus(scope, {
      tls_config: {
        ca_file: pathOf(authorityFile),
        cert_file: pathOf(clientFile),
        key_file: pathOf(clientFile),
      },
    });
    const valuesOf = async (expression) => (await query(expression)).map(({ value }) => value);
    for (const [name, pod] of Object.entries(PODS)) agent.writeManifest(name, pod);

    await expectAnswers(query, '4s');
    expect(await valuesOf('kubelet_pod_start_duration_seconds_count')).toEqual([3]);
    expect(await valuesOf('count(process_cpu_seconds_total)')).toEqual([5]);

    for (const name of Object.keys(PODS)) agent.removeManifest(name);
    // A scrape that misses its second on a busy machine would take the series away too.
    const leftOrDown = '{pod!=""} or {id=~".*/pod.*"} or up == 0';
    await expect.poll(() => query(leftOrDown), PATIENT).toEqual([]);
    expect(await valuesOf('count(up)')).toEqual([PATHS.length]);
    for (const [counter, operation] of [
      ['kubelet_runtime_operations_total{service="pod-killer", ', 'stop_container'],
      ['kubelet_runtime_operations_total{', 'run_podsandbox'],
      ['kubelet_pod_worker_duration_seconds_count{', 'create'],
      ['kubelet_cgroup_manager_duration_seconds_count{', 'destroy'],
    ]) {
      const expression = `${counter}operation_type="${operation}"} >= bool 3`;
      await expect
        .poll(() => valuesOf(expression), { ...PATIENT, message: expression })
        .toEqual([1]);
    }
    await expectClean();
  });
});
