import type { Env } from '@caulk/env';
import { readKernelFile } from './figures.js';

/** The ends of cAdvisor's names. */
export type NetworkFigure = `network_${'receive' | 'transmit'}_${(typeof COLUMNS)[number]}_total`;

/** The first columns of each half of `net/dev`. */
const COLUMNS = ['bytes', 'packets', 'errors', 'packets_dropped'] as const;
const HALF = 8;
/** Traffic that stays on the machine, or that a pod's own end of the link has counted. */
const LOCAL = /^(lo|veth|docker|nerdctl)/i;

/** By interface, in the network namespace of a process. Empty if that has gone. */
export function readNetworkUsage(
  env: Env,
  pid: string,
): Record<string, Partial<Record<NetworkFigure, number>>> {
  const rows = readKernelFile(env, `/proc/${pid}/net/dev`)?.matchAll(/^ *([^\s:]+): *(\d.*)$/gm);
  const counted = [...(rows ?? [])].filter(([, name = '']) => !LOCAL.test(name));
  return Object.fromEntries(
    counted.map(([, name = '', row = '']) => {
      const values = row.split(/ +/).map(Number);
      const figures = COLUMNS.flatMap((column, at): [NetworkFigure, number][] => [
        [`network_receive_${column}_total`, values[at] ?? 0],
        [`network_transmit_${column}_total`, values[HALF + at] ?? 0],
      ]);
      return [name, Object.fromEntries(figures)];
    }),
  );
}
