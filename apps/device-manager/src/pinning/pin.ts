import { peakAmong } from '@caulk/pod-spec';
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

/** For CPUs and bytes, which are plain numbers here. */
export function peakCount<C extends Pick<Pin, 'kind'>>(
  containers: readonly C[],
  amountOf: (container: C) => number,
): number {
  return Number(peakAmong(containers, (container) => BigInt(amountOf(container))));
}
