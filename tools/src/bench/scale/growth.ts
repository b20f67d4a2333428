import { median } from '../driver/statistics.js';
import { figure } from '../driver/table.js';

export const TIMES = 10;

/** Figures by title. */
export type Costs = Record<string, number>;

/** The title of the same work with no agent, given one such as `all run, ms`. */
export function runtimeAlone(title: string): string {
  return title.replace(/, ms$/, ', the runtime alone, ms');
}

/** Each figure should grow no faster than the runtime alone does, or else than the size. */
export function judgeGrowth(usual: readonly Costs[], large: Costs): string[][] {
  const usualOf = (title: string): number => median(usual.flatMap((costs) => costs[title] ?? []));
  const ratioOf = (title: string): number => (large[title] ?? NaN) / usualOf(title);
  const target = (title: string): string => {
    if (title.includes('the runtime alone')) return '';
    const alone = runtimeAlone(title);
    const atMost = alone !== title && alone in large ? ratioOf(alone) : TIMES;
    return `≤ ${atMost.toFixed(1)}, ${ratioOf(title) <= atMost ? 'met' : 'MISSED'}`;
  };
  return Object.entries(large).map(([title, cost]) => [
    ...[title, figure(usualOf(title)), figure(cost)],
    ...[ratioOf(title).toFixed(1), target(title)],
  ]);
}
