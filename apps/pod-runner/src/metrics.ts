import { type PodView, readNodeUsage } from '@caulk/contracts';
import { coalesced } from '@caulk/scope';
import { Gauge, type Registry } from '@caulk/service';
import { UsageReader } from './resources/cgroups/usage.js';
import type { ResourceContext } from './resources/resource.js';

const PHASES = ['Pending', 'Running', 'Terminating', 'Succeeded', 'Failed'];

export function addPodMetrics(registry: Registry, views: () => PodView[]): void {
  new Gauge({
    name: 'caulk_pods',
    help: 'Pods by phase, or Terminating while they stop.',
    labelNames: ['phase'],
    registers: [registry],
    collect() {
      const phases = views().map(({ pod, stopping }) =>
        stopping ? 'Terminating' : pod.status?.phase,
      );
      for (const phase of PHASES)
        this.set({ phase }, phases.filter((each) => each === phase).length);
    },
  });
}

/** It is this service that sees the node's cgroups, in a container too. */
export function serveNodeUsage(context: ResourceContext, views: () => PodView[]): void {
  const { scope, bus } = context.service;
  const reader = new UsageReader(context);
  const read = coalesced(async () => {
    await using reading = scope.child('usage-reading');
    return await reader.read(reading, views());
  });
  bus.handle(scope, readNodeUsage, read);
}
