import { join } from 'node:path';
import { CLAIMS_CHECKPOINT } from '@caulk/contracts';
import type { NodePrepareResourcesRequest } from '@caulk/proto/dra';
import { draActorOf } from '../actors/dra-driver.js';
import { type Container, containerNameOf } from '../actors/runtime/state.js';
import { cdiFileOf, cdiNameOf, DRA_DRIVERS } from '../cluster/catalogue.js';
import { ofCluster } from './cluster-invariant.js';

/** A container gets its claims' devices and no others, and those stay prepared while it runs. */
export const hasClaims = ofCluster(
  'has-claims',
  ({ cdiNames }, { runtime, manifests, kernel }, fail) => {
    const dueTo = ({ sandbox }: Container): string[] =>
      cdiNames.get(manifests.specOf(sandbox).id) ?? [];
    runtime.events.on('containerStarted', (container) => {
      const given = container.config.CDIDevices.map(({ name }) => name).sort();
      const due = dueTo(container).toSorted();
      if (given.join() !== due.join())
        fail(`${containerNameOf(container)} gets [${given.join()}], and is due [${due.join()}]`);
      const missing = due.find((name) => !kernel.files.find(cdiFileOf(name)));
      if (missing) fail(`${containerNameOf(container)} starts before ${missing} is prepared`);
    });
    kernel.events.on('unlinked', (path) => {
      if (!path.startsWith('/run/cdi/')) return;
      const user = runtime.running.find((each) => dueTo(each).map(cdiFileOf).includes(path));
      if (user) fail(`${path} was unprepared under ${containerNameOf(user)}`);
    });
    return {};
  },
);

/** What no unfinished pod holds is unprepared, and leaves the checkpoint. */
export const claimsConverge = ofCluster('claims-converge', (cluster, { kernel, config }) => {
  const { prepared, onRecord } = cluster.storage;
  kernel.events.on('called', ({ server, method, request }) => {
    if (method !== 'nodePrepareResources') return;
    const driver = DRA_DRIVERS.find((each) => draActorOf(each) === server) ?? '';
    for (const { uid } of (request as NodePrepareResourcesRequest).claims)
      onRecord.add(cdiNameOf(driver, uid));
  });
  return {
    unsettled() {
      const held = cluster.unfinished.flatMap(({ spec }) => cluster.cdiNames.get(spec.id) ?? []);
      const checkpoint =
        kernel.files.read(join(config.rootDir, CLAIMS_CHECKPOINT))?.toString() ?? '';
      return [
        ...[...prepared]
          .filter((name) => !held.includes(name) && onRecord.has(name))
          .map((name) => `${name} is still prepared`),
        ...(held.length === 0 && checkpoint.includes('ClaimUID')
          ? [`no pod has a claim, and the checkpoint is ${checkpoint}`]
          : []),
      ];
    },
  };
});
