import { appendFileSync, copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import {
  clusterKubeletConfig,
  CONTROL_PLANE_PROGRAMS,
  startControlPlane,
} from '@caulk/tools/cluster';
import { addBoundClaim, addDisk, loopDevicesUnder } from '@caulk/tools/csi';
import { describeWith, mountsUnder, NODE_NAME, program, runOk } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { PATIENT, podOf } from './pods.js';
import { ROOT_DIR } from './stack.js';
import { expectClean, type World } from './world.js';

export function cluster(world: World): void {
  describeWith(CONTROL_PLANE_PROGRAMS, 'with the cluster profile', () => {
    test('the node joins, and runs a scheduled pod with a Secret and persistent volumes', async () => {
      await using scope = testScope();
      const { stack } = world;
      const plane = await startControlPlane(scope, { volumes: true });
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
        `PATH=/bin:/sbin:${dirname(program('iptables'))}`,
      ];
      appendFileSync(stack.envFile, `${settings.join('\n')}\n`);

      await stack.up();
      await expect.poll(() => kubectl('get', 'node', NODE_NAME), PATIENT).toMatch(/\sReady\s/);
      await expect
        .poll(() => runOk(scope, program('iptables'), ['-S']), PATIENT)
        .toMatch(/-A KUBE-FIREWALL .* -j DROP/);
      const manifest = join(stack.configDir, 'scheduled.json');
      const envFrom = [{ secretRef: { name: 'greeting' } }];
      const volumes = [];
      for (const [name, volumeMode] of Object.entries({ files: 'Filesystem', raw: 'Block' })) {
        const { device } = await addDisk(scope);
        await addBoundClaim(scope, plane, name, { volumeMode, local: { path: device } });
        volumes.push({ name, persistentVolumeClaim: { claimName: name } });
      }
      const container = {
        envFrom,
        volumeMounts: [{ name: 'files', mountPath: '/files' }],
        volumeDevices: [{ name: 'raw', devicePath: '/raw' }],
      };
      const spec = { volumes, securityContext: { fsGroup: 55 } };
      writeFileSync(manifest, JSON.stringify(podOf('scheduled', container, spec)));
      await kubectl('create', 'secret', 'generic', 'greeting', '--from-literal=GREETING=hello');
      await expect.poll(() => kubectl('apply', '-f', manifest), PATIENT).toContain('pod/scheduled');

      await expect
        .poll(() => kubectl('exec', 'scheduled', '--', 'sh', '-c', 'echo $GREETING'), PATIENT)
        .toBe('hello\n');

      const script = 'stat -f -c %T /files; stat -c %g /files; stat -c %F /raw';
      expect(await kubectl('exec', 'scheduled', '--', 'sh', '-c', script)).toBe(
        'ext2/ext3\n55\nblock special file\n',
      );
      // What one container has mounted and held, the next must find.
      await stack.compose('up', '--detach', '--no-deps', '--force-recreate', 'volume-manager');
      expect(loopDevicesUnder(ROOT_DIR)).toHaveLength(1);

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
      await expect.poll(() => mountsUnder(join(ROOT_DIR, 'plugins')), PATIENT).toEqual([]);
      expect(loopDevicesUnder(ROOT_DIR)).toEqual([]);
      await expectClean(stack);
    });
  });
}
