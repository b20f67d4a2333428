import { copyFileSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { testScope } from '@caulk/scope/testing';
import { loadConfig } from '@caulk/service';
import { startControlPlane } from '@caulk/tools/cluster';
import { describeWith, startAgent, startContainerd, startSystemd, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import {
  admin,
  container,
  eventually,
  NEEDS,
  pod,
  PODS,
  POLITE,
  shared,
} from '../cluster/support.js';
import { DISTRIBUTIONS, install, place } from './distributions.js';

const PROGRAMS = [...NEEDS, 'systemd', 'systemctl', 'iptables', 'ip6tables'];
const ROOT_PROCESSES = '/sys/fs/cgroup/memory/cgroup.procs';

describeWith(PROGRAMS, 'a node of an installer or a cloud', () => {
  const lab = shared(async (scope) => {
    const plane = await startControlPlane(scope);
    await startSystemd(scope);
    return { plane, ...admin(scope, plane) };
  });
  const addPod = (name, spec) =>
    lab.create(PODS, pod(name, { terminationGracePeriodSeconds: 1, ...spec }));
  const removePods = async (...names) => {
    for (const name of names) await lab.remove(`${PODS}/${name}`);
    for (const name of names) await lab.gone(name);
  };

  test.for(Object.keys(DISTRIBUTIONS))(
    "starts from %s's settings, and runs a pod",
    async (name) => {
      await using scope = testScope();
      const { hasSystemd = true, container: probes, event } = DISTRIBUTIONS[name];
      const containerd = await startContainerd(scope, { systemdCgroup: hasSystemd });
      const args = [
        ...install(tempDir(scope), DISTRIBUTIONS[name], containerd.endpoint),
        `--hostname-override=${name}`,
      ];
      const { config } = loadConfig(args, {});
      copyFileSync(lab.plane.caFile, place(config.clientCaFile));
      copyFileSync(await lab.plane.nodeKubeconfig(name), place(config.kubeconfig));
      // Under v2 the sandbox's root cgroup can hold no process.
      const hasStray = !!config.systemCgroups && existsSync(ROOT_PROCESSES);
      if (hasStray) writeFileSync(ROOT_PROCESSES, String(containerd.pid));
      const agent = await startAgent(scope, { containerd, args });

      await addPod(name, { nodeName: name, containers: [container(POLITE, probes)] });
      await lab.ready(name);
      if (event)
        await eventually(() => lab.eventsOf(name)).toContainEqual(expect.stringMatching(event));
      await removePods(name);
      expect(agent.errors()).toEqual([]);
      const cgroupOf = (pid) =>
        /^\d+:(?:memory)?:(.*)$/m.exec(readFileSync(`/proc/${pid}/cgroup`, 'utf8'))[1];
      if (name === 'talos') expect(cgroupOf(agent.pid)).toBe('/podruntime/kubelet');
      if (hasStray) expect(cgroupOf(containerd.pid)).toBe('/system');
      if (name === 'kubespray')
        expect(agent.logs()).toContain('a service that the agent does not run as');
    },
  );
});
