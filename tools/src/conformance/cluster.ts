import type { Scope } from '@caulk/scope';
import {
  clusterKubeletConfig,
  type ControlPlane,
  joinNode,
  startControlPlane,
} from '../lab/cluster/index.js';
import { startContainerd } from '../lab/containerd.js';
import type { Daemon } from '../lab/daemon.js';
import { NODE_NAME, startKubelet } from '../lab/kubelet.js';
import { runOk } from '../lab/process.js';
import { program } from '../programs/find.js';
import { NODE_IP } from '../sandbox/command.js';

export const AGENTS = ['caulk', 'kubelet'] as const;
export type AgentName = (typeof AGENTS)[number];

/** A cluster of one Ready node, which has the archive's images. Both agents get one config. */
export async function startCluster(
  scope: Scope,
  name: AgentName,
  images: string,
  gates: readonly string[],
): Promise<{ plane: ControlPlane; agent: Daemon }> {
  const plane = await startControlPlane(scope, {
    everyController: true,
    featureGates: gates.map((gate) => `${gate}=true`),
  });
  const containerd = await startContainerd(scope);
  await containerd.ctr('images', 'import', images);
  const config = clusterKubeletConfig(plane, {
    cgroupsPerQOS: true,
    enforceNodeAllocatable: ['pods'],
    featureGates: Object.fromEntries(gates.map((gate) => [gate, true])),
  });
  const rootDir = '/var/lib/kubelet';
  const agent =
    name === 'caulk'
      ? (
          await joinNode(scope, plane, {
            containerd,
            config,
            rootDir,
            args: ['--node-ip', NODE_IP],
          })
        ).agent
      : await startKubelet(scope, {
          containerd,
          config,
          rootDir,
          args: [`--kubeconfig=${await plane.nodeKubeconfig(NODE_NAME)}`],
        });
  for (const state of ['create', 'condition=Ready']) {
    const wait = ['wait', `--for=${state}`, `node/${NODE_NAME}`, '--timeout=50s'];
    await runOk(scope, program('kubectl'), [`--kubeconfig=${plane.adminKubeconfig}`, ...wait], {
      env: { HOME: '/run' },
    });
  }
  return { plane, agent };
}
