import type { PodView } from '@caulk/contracts';
import { Gauge, type Registry } from '@caulk/service';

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
