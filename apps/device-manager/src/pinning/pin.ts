import type { ContainerRequest } from '../choice.js';

/** Where one container runs. */
export interface Pin {
  container: string;
  /** A plain init container hands what it has on to the containers after it. */
  kind: ContainerRequest['kind'];
  /** Those that it has to itself. */
  cpus: number[];
  /** The NUMA nodes of its memory, and the bytes that it has there by the resource's name. */
  nodes: number[];
  memory: Record<string, number>;
}

/** The most that containers in start order have at any one time. */
export function peakOf<C extends Pick<Pin, 'kind'>>(
  containers: readonly C[],
  amountOf: (container: C) => number,
): number {
  let running = 0;
  let peak = 0;
  for (const container of containers) {
    peak = Math.max(peak, running + amountOf(container));
    if (container.kind !== 'init') running += amountOf(container);
  }
  return peak;
}
