import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type ApiObject, fieldIs, type KubeClient, listAndWatch } from '@caulk/kube-api';
import type { Scope } from '@caulk/scope';
import { type ControlPlane, startControlPlane } from '../../lab/cluster/index.js';
import { addBoundClaim, CSI_DRIVERS, startCsiDriver } from '../../lab/csi/index.js';
import { NODE_NAME } from '../../lab/kubelet.js';
import { type AgentName, ROOT_DIR, startContender } from '../driver/contender.js';
import type { Rig } from '../driver/rig.js';
import { deletePod, PODS, podWith } from '../driver/scheduled.js';
import { repeat, timeMs } from '../driver/statistics.js';
import type { Samples } from './figures.js';
import { pause } from './pause.js';

const READY_TIMEOUT_MS = 60_000;

interface WatchedPod extends ApiObject {
  status?: { conditions?: { type: string; status: string }[] };
}

/** The first pod also waits for the node to be ready, so it is not counted. */
async function afterOne(
  times: number,
  once: (index: number) => Promise<number>,
): Promise<number[]> {
  return (await repeat(times + 1, once)).slice(1);
}

function whenReady(scope: Scope, api: KubeClient, name: string): Promise<void> {
  return new Promise((resolve) => {
    const look = ({ status }: WatchedPod): void => {
      if (status?.conditions?.some((is) => is.type === 'Ready' && is.status === 'True')) resolve();
    };
    listAndWatch<WatchedPod>(scope, api, {
      path: PODS,
      fieldSelector: fieldIs('metadata.name', name),
      onList: (pods) => pods.forEach(look),
      onChange: look,
    });
  });
}

async function bound(parent: Scope, rig: Rig, { api }: ControlPlane): Promise<Samples> {
  const samples = await afterOne(11, async (index) => {
    await using scope = parent.child('bound');
    const name = `bound-${index}`;
    let ms = NaN;
    await rig.beacon.run({ name }, async (pod) => {
      // No scheduler has this name, so the pod waits for the driver's Binding.
      await api.create(scope, PODS, podWith(pod, {}, { schedulerName: 'driver' }));
      const ready = whenReady(scope, api, name);
      await pause(scope, index);
      const binding = { metadata: { name }, target: { kind: 'Node', name: NODE_NAME } };
      ms = await timeMs(async () => {
        await api.create(scope, `${PODS}/${name}/binding`, binding);
        await scope.wait(ready, READY_TIMEOUT_MS, `pod ${name} to be Ready`);
      });
    });
    await deletePod(scope, api, name);
    return ms;
  });
  return { bound: samples };
}

async function csi(scope: Scope, rig: Rig, plane: ControlPlane): Promise<Samples> {
  const { api } = plane;
  const driver = await startCsiDriver(scope, { rootDir: ROOT_DIR });
  const spec = { attachRequired: false };
  await api.create(scope, CSI_DRIVERS, { metadata: { name: driver.name }, spec });
  await driver.registered();

  const samples = await afterOne(7, async (index) => {
    const name = `staged-${index}`;
    await addBoundClaim(scope, plane, name, { csi: { driver: driver.name, volumeHandle: name } });
    writeFileSync(join(driver.dataOf(name), 'there'), '');
    await pause(scope, index);
    const volumes = { data: { persistentVolumeClaim: { claimName: name } } };
    const ms = await timeMs(() =>
      // A pod that does not see its volume never calls.
      rig.beacon.run({ name, background: 'test -e /data/there || exit;' }, (pod) =>
        api.create(scope, PODS, podWith(pod, volumes, { nodeName: NODE_NAME })),
      ),
    );
    await deletePod(scope, api, name);
    return ms;
  });
  return { startCsi: samples };
}

export const CLUSTER_MEASURES = { bound, csi };
export type ClusterMeasureName = keyof typeof CLUSTER_MEASURES;

/** In a cluster of their own, whose control plane would disturb the other figures. */
export async function measureInCluster(
  parent: Scope,
  rig: Rig,
  agent: AgentName,
  measures: readonly ClusterMeasureName[],
): Promise<Samples> {
  await using scope = parent.child('cluster', agent);
  const plane = await startControlPlane(scope, { volumes: true });
  const kubeconfig = await plane.nodeKubeconfig(NODE_NAME);
  await startContender(scope, agent, rig.containerd, { kubeconfig });
  const samples: Samples = {};
  for (const each of measures) {
    console.error(`${agent}: ${each}`);
    Object.assign(samples, await CLUSTER_MEASURES[each](scope, rig, plane));
  }
  return samples;
}
