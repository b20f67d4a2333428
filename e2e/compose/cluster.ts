import { appendFileSync, copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import {
  clusterKubeletConfig,
  CONTROL_PLANE_PROGRAMS,
  startControlPlane,
} from '@caulk/tools/cluster';
import { describeWith, NODE_NAME, program, runOk } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { PATIENT, podOf } from './pods.js';
import { expectClean, type World } from './world.js';

export function cluster(world: World): void {
  describeWith(CONTROL_PLANE_PROGRAMS, 'with the cluster profile', () => {
    test('the node joins, and runs a scheduled pod that reads a Secret', async () => {
      await using scope = testScope();
      const { stack } = world;
      const plane = await startControlPlane(scope);
      const kubectl = async (...args: string[]) => (await plane.kubectl(...args)).stdout;
      const bootstrap = join(stack.kubeconfigDir, 'bootstrap-kubelet.conf');
      const authority = join(stack.configDir, 'ca.crt');
      const withToken = readFileSync((await plane.bootstrap()).kubeconfig, 'utf8');
      writeFileSync(bootstrap, withToken.replace(plane.caFile, authority));
      copyFileSync(plane.caFile, authority);
      const { address, authentication, authorization } = clusterKubeletConfig(plane);
      const standalone = JSON.parse(readFileSync(stack.configFile, 'utf8'));
      const config = {
        ...standalone,
        address,
        authentication,
        authorization,
        makeIPTablesUtilChains: true,
      };
      writeFileSync(stack.configFile, JSON.stringify(config));
      const settings = [
        'COMPOSE_PROFILES=cluster',
        `CAULK_KUBECONFIG=${stack.kubeconfigDir}/kubelet.conf`,
        `CAULK_BOOTSTRAP_KUBECONFIG=${bootstrap}`,
        `CAULK_CLIENT_CA_FILE=${authority}`,
        // The lab's node has its iptables in no usual place.
        `PATH=/bin:${dirname(program('iptables'))}`,
      ];
      appendFileSync(stack.envFile, `${settings.join('\n')}\n`);

      await stack.up();
      await expect.poll(() => kubectl('get', 'node', NODE_NAME), PATIENT).toMatch(/\sReady\s/);
      await expect
        .poll(() => runOk(scope, program('iptables'), ['-S']), PATIENT)
        .toMatch(/-A KUBE-FIREWALL .* -j DROP/);
      const manifest = join(stack.configDir, 'scheduled.json');
      const envFrom = [{ secretRef: { name: 'greeting' } }];
      writeFileSync(manifest, JSON.stringify(podOf('scheduled', { envFrom })));
      await kubectl('create', 'secret', 'generic', 'greeting', '--from-literal=GREETING=hello');
      await expect.poll(() => kubectl('apply', '-f', manifest), PATIENT).toContain('pod/scheduled');

      await expect
        .poll(() => kubectl('exec', 'scheduled', '--', 'sh', '-c', 'echo $GREETING'), PATIENT)
        .toBe('hello\n');

      const containerId = () =>
        kubectl(
          'get',
          'pod',
          'scheduled',
          '-o',
          'jsonpath={.status.containerStatuses[0].containerID}',
        );
      await expect.poll(containerId, PATIENT).toContain('containerd://');
      const before = await containerId();
      process.kill(await stack.pidOf('cluster-link'), 'SIGKILL');
      await expect
        .poll(() => stack.inspect('cluster-link'), PATIENT)
        .toMatchObject({ RestartCount: 1, State: { Status: 'running' } });
      await stack.untilReady();
      const check = ['exec', '-T', 'cluster-link', 'bash', '/app/check-health'];
      expect(await stack.tryCompose(...check)).toMatchObject({ code: 0 });
      expect(await containerId()).toBe(before);

      expect(await kubectl('delete', 'pod', 'scheduled')).toContain('deleted');
      await expectClean(stack);
    });
  });
}
