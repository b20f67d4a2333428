import type { AgentName } from '../driver/contender.js';
import { figure } from '../driver/table.js';
import type { SoakRecord } from './record.js';
import { TOTALS } from './totals.js';

const PANEL = { width: 225, height: 190 };
const PLOT = { left: 48, top: 26, width: 135, height: 130 };
const HEADER = 34;
const LINE_HEIGHT = 13;
const AGENTS: Record<AgentName, { label: string; colour: string }> = {
  kubelet: { label: 'kubelet', colour: '#c2410c' },
  caulk: { label: 'Caulk, with its broker', colour: '#0369a1' },
  split: { label: 'Caulk, split', colour: '#4d7c0f' },
};

function text(x: number, y: number, content: string, attributes = ''): string {
  return `<text x="${x.toFixed(1)}" y="${y.toFixed(1)}" ${attributes}>${content}</text>`;
}

/** The next round number, whose half is round too. */
function axisEnd(largest: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(largest, 1)));
  return power * ([1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= largest) ?? 10);
}

function panel(records: readonly SoakRecord[], { title, of }: (typeof TOTALS)[number]): string[] {
  const samples = records.flatMap((record) => record.samples);
  const top = axisEnd(Math.max(...samples.map(of)));
  const lastSecond = Math.max(...samples.map(({ seconds }) => seconds));
  const x = (seconds: number): number => PLOT.left + (PLOT.width * seconds) / lastSecond;
  const y = (value: number): number => PLOT.top + PLOT.height * (1 - value / top);

  const grid = [0, top / 2, top].flatMap((value) => [
    `<path d="M${PLOT.left} ${y(value)}h${PLOT.width}" stroke="#d4d4d8"/>`,
    text(PLOT.left - 5, y(value) + 4, figure(value), 'text-anchor="end"'),
  ]);
  const ends = records
    .map((record) => ({ ...record, last: record.samples.map(of).at(-1) ?? 0 }))
    .sort((a, b) => b.last - a.last);
  let labelY = -Infinity;
  const lines = ends.flatMap(({ agent, samples: own, last }) => {
    const { colour } = AGENTS[agent];
    const points = own.map((each) => `${x(each.seconds).toFixed(1)},${y(of(each)).toFixed(1)}`);
    // From the top down, so that the labels of lines that end together do not overlap.
    labelY = Math.max(y(last) + 4, labelY + LINE_HEIGHT);
    return [
      `<polyline points="${points.join(' ')}" fill="none" stroke="${colour}" stroke-width="2"/>`,
      text(x(lastSecond) + 4, labelY, figure(last), `fill="${colour}" font-weight="bold"`),
    ];
  });
  return [
    text(PLOT.left, 14, title, 'font-weight="bold"'),
    ...grid,
    text(x(0), y(0) + 16, '0'),
    text(x(lastSecond), y(0) + 16, `${Math.round(lastSecond / 60)} min`, 'text-anchor="end"'),
    ...lines,
  ];
}

/** All agents in one picture, with a panel for each total. */
export function drawChart(records: readonly SoakRecord[]): string {
  const [width, height] = [PANEL.width * TOTALS.length, HEADER + PANEL.height];
  const legend = records.map(({ agent }) => {
    const { colour, label } = AGENTS[agent];
    return `<tspan dx="18" fill="${colour}" font-weight="bold">— ${label}</tspan>`;
  });
  const about = '35 pods, while others come and go, plugins register twice and clients are killed';
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" role="img" font-family="sans-serif" font-size="12" fill="#27272a">`,
    `<title>${about}</title>`,
    `<rect width="${width}" height="${height}" fill="#fff"/>`,
    text(PLOT.left, 20, about + legend.join(''), 'font-size="13"'),
    ...TOTALS.flatMap((total, index) => [
      `<g transform="translate(${index * PANEL.width} ${HEADER})">`,
      ...panel(records, total),
      '</g>',
    ]),
    '</svg>\n',
  ].join('\n');
}
