import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { startControlPlane } from '../../lab/cluster/index.js';
import { addBoundClaim, CSI_DRIVERS, startCsiDriver } from '../../lab/csi/index.js';
import { NODE_NAME } from '../../lab/kubelet.js';
import { type AgentName, ROOT_DIR, startContender } from '../driver/contender.js';
import type { Rig } from '../driver/rig.js';
import { deletePod, PODS, podWith } from '../driver/scheduled.js';
import { repeat, timeMs } from '../driver/statistics.js';
import { pause, type Samples } from './measures.js';

const ROUNDS = 11;

/** In a cluster of its own, whose control plane would disturb the other figures. */
export async function csiStart(parent: Scope, rig: Rig, agent: AgentName): Promise<Samples> {
  await using scope = parent.child('csi-start', agent);
  const plane = await startControlPlane(scope, { volumes: true });
  const { api } = plane;
  const driver = await startCsiDriver(scope, { rootDir: ROOT_DIR });
  const spec = { attachRequired: false };
  await api.create(scope, CSI_DRIVERS, { metadata: { name: driver.name }, spec });
  const kubeconfig = await plane.nodeKubeconfig(NODE_NAME);
  await startContender(scope, agent, rig.containerd, { kubeconfig });
  await driver.registered();

  const once = async (index: number): Promise<number> => {
    const name = `staged-${index}`;
    await addBoundClaim(scope, plane, name, { csi: { driver: driver.name, volumeHandle: name } });
    writeFileSync(join(driver.dataOf(name), 'there'), '');
    await pause({ scope }, index);
    const volumes = { data: { persistentVolumeClaim: { claimName: name } } };
    const ms = await timeMs(() =>
      // A pod that does not see its volume never calls.
      rig.beacon.run({ name, background: 'test -e /data/there || exit;' }, (pod) =>
        api.create(scope, PODS, podWith(pod, volumes, { nodeName: NODE_NAME })),
      ),
    );
    await deletePod(scope, api, name);
    return ms;
  };
  // The first pod also waits for the node to be ready.
  await once(ROUNDS);
  return { startCsi: await repeat(ROUNDS, once) };
}
