import { type Summary, summarize } from '../driver/statistics.js';
import { figure, table } from '../driver/table.js';
import { type Figure, FIGURES, type Samples } from './figures.js';

export const CONTENDERS = ['kubelet', 'caulk', 'split', 'floor'] as const;
export type ContenderName = (typeof CONTENDERS)[number];

export interface Row extends Figure {
  results: Partial<Record<ContenderName, Summary>>;
  /** Caulk ÷ kubelet, of the medians. */
  ratio: number | undefined;
  met: boolean | undefined;
}

export function compare(samples: ReadonlyMap<ContenderName, Samples>): Row[] {
  const rows = Object.entries<Figure>(FIGURES).map(([key, about]): Row => {
    const results: Row['results'] = {};
    for (const [name, own] of samples) {
      const values = own[key as keyof Samples];
      if (values) results[name] = summarize(values);
    }
    const { caulk, kubelet } = results;
    const ratio = caulk && kubelet && caulk.median / kubelet.median;
    return { ...about, results, ratio, met: ratio === undefined ? undefined : meets(about, ratio) };
  });
  return rows.filter(({ results }) => Object.keys(results).length > 0);
}

function meets({ atMost, atLeast, rounded }: Figure, exact: number): boolean | undefined {
  const ratio = rounded ? Number(exact.toFixed(2)) : exact;
  if (atMost !== undefined) return ratio <= atMost;
  return atLeast === undefined ? undefined : ratio >= atLeast;
}

function cell(summary: Summary | undefined): string {
  if (!summary) return '';
  const { median, low, high, samples } = summary;
  return figure(median) + (samples.length > 1 ? ` (${figure(low)}–${figure(high)})` : '');
}

function target({ atMost, atLeast, met }: Row): string {
  if (met === undefined) return '';
  return `${atMost === undefined ? `≥ ${atLeast ?? ''}` : `≤ ${atMost}`}, ${met ? 'met' : 'MISSED'}`;
}

export function renderComparison(rows: readonly Row[]): string {
  const withSplit = rows.some(({ results }) => results.split);
  const split = (text: string): string[] => (withSplit ? [text] : []);
  return table([
    [
      'median (quartiles)',
      'kubelet',
      'Caulk',
      'ratio',
      'target',
      ...split('split'),
      'runtime alone',
    ],
    ...rows.map((row) => [
      `${row.title}, ${row.unit}`,
      cell(row.results.kubelet),
      cell(row.results.caulk),
      row.ratio?.toFixed(2) ?? '',
      target(row),
      ...split(cell(row.results.split)),
      cell(row.results.floor),
    ]),
  ]);
}
