import type { ProcessUsage, ServiceName } from '@caulk/contracts';

const FAMILIES = [
  ['process_cpu_seconds_total', 'counter', 'cpuSeconds', 'CPU time that the process has used.'],
  ['process_resident_memory_bytes', 'gauge', 'residentBytes', 'The resident size of the process.'],
  [
    'process_start_time_seconds',
    'gauge',
    'startTimeSeconds',
    'When the process started, since 1970.',
  ],
] as const;

export function readProcessUsage(): ProcessUsage {
  const { user, system } = process.cpuUsage();
  return {
    id: `${process.pid}@${performance.timeOrigin}`,
    cpuSeconds: (user + system) / 1e6,
    residentBytes: process.memoryUsage.rss(),
    startTimeSeconds: performance.timeOrigin / 1000,
  };
}

/** One series for each process, so that a sum is right. They are named only if there are several. */
export function processPage(usages: readonly (readonly [ServiceName, ProcessUsage])[]): string {
  const processes = [...new Map(usages.map((each) => [each[1].id, each])).values()];
  return FAMILIES.flatMap(([name, type, figure, help]) => [
    `# HELP ${name} ${help}`,
    `# TYPE ${name} ${type}`,
    ...processes.map(
      ([service, usage]) =>
        `${name}${processes.length > 1 ? `{service="${service}"}` : ''} ${usage[figure]}`,
    ),
  ]).join('\n');
}
