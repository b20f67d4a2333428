import type { Bus } from '@caulk/bus';
import { type Inspection, metricsOf, type ServiceName } from '@caulk/contracts';
import { countByKind, type Scope, walkCensus } from '@caulk/scope';
import { Counter, Gauge, Registry } from 'prom-client';
import { askEachService } from './ask-each-service.js';
import { processPage } from './process-metrics.js';

export const METRICS_CONTENT_TYPE = 'text/plain; version=0.0.4; charset=utf-8';

export interface ServiceMetrics {
  registry: Registry;
  countFault: (kind: string) => void;
}

/** A registry of the service's own, with the metrics that every service has. */
export function createMetrics(
  service: ServiceName,
  scope: Scope,
  inspect: () => Inspection,
): ServiceMetrics {
  const registry = new Registry();
  const registers = [registry];
  new Gauge({
    name: 'caulk_held',
    help: 'Scopes and resources in the census.',
    labelNames: ['service', 'kind'],
    registers,
    collect() {
      this.reset();
      for (const [kind, count] of countByKind(scope.census())) this.set({ service, kind }, count);
    },
  });
  new Gauge({
    name: 'caulk_stuck_scopes',
    help: 'Scopes that are still closing past their deadline.',
    labelNames: ['service'],
    registers,
    collect() {
      const stuck = [...walkCensus(scope.census())].filter(([, { state }]) => state === 'stuck');
      this.set({ service }, stuck.length);
    },
  });
  new Gauge({
    name: 'caulk_unowned_sockets',
    help: "Sockets of the service's process that no scope owns.",
    labelNames: ['service'],
    registers,
    collect() {
      this.set({ service }, inspect().unownedSockets.length);
    },
  });
  new Gauge({
    name: 'caulk_resident_memory_bytes',
    help: "The resident size of the service's process, which other services may share.",
    labelNames: ['service'],
    registers,
    collect() {
      this.set({ service }, process.memoryUsage.rss());
    },
  });
  const faults = new Counter({
    name: 'caulk_faults_total',
    help: 'Failed background tasks, and troubles of the bus such as messages that were dropped.',
    labelNames: ['service', 'kind'],
    registers,
  });
  return { registry, countFault: (kind) => faults.inc({ service, kind }) };
}

/** Every service's metrics as one Prometheus page. `caulk_up` says which of them answered. */
export async function gatherMetrics(bus: Bus): Promise<string> {
  const help = '# HELP caulk_up Whether the service answered.\n# TYPE caulk_up gauge';
  const answers = await askEachService(bus, metricsOf);
  const pages = answers.map(
    ({ service, reply }) =>
      `${help}\ncaulk_up{service="${service}"} ${reply ? 1 : 0}\n${reply?.text ?? ''}`,
  );
  const usages = answers.flatMap(({ service, reply }) =>
    reply?.process ? [[service, reply.process] as const] : [],
  );
  return mergePages([...pages, processPage(usages)]);
}

/** Prometheus wants each family once, with its samples together. */
function mergePages(pages: string[]): string {
  const families = new Map<string, Set<string>>();
  let lines = new Set<string>();
  for (const line of pages.flatMap((page) => page.split('\n'))) {
    if (line.startsWith('# HELP ')) families.set(line, (lines = families.get(line) ?? new Set()));
    if (line !== '') lines.add(line);
  }
  return `${[...families.values()].flatMap((family) => [...family]).join('\n')}\n`;
}
