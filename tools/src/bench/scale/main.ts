// usage: npm run scale -- [--only pods,plugins,devices,streams,stalls]
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import type { Scope } from '@caulk/scope';
import { ExitCode, runProcess } from '@caulk/service';
import { currentSandbox } from '../../sandbox/command.js';
import { startContender } from '../driver/contender.js';
import { heapProbe } from '../driver/heap.js';
import { describeMachine, prepareLab, RESULTS_DIR } from '../driver/launch.js';
import { pssMb } from '../driver/load.js';
import { chosen } from '../driver/options.js';
import { clearNode, type Rig, startRig, type Trial } from '../driver/rig.js';
import { median } from '../driver/statistics.js';
import { figure, table } from '../driver/table.js';
import { type Costs, DIMENSIONS } from './dimensions.js';
import { measureStalls } from './stalls.js';

const TIMES = 10;
const PARTS = [...(Object.keys(DIMENSIONS) as (keyof typeof DIMENSIONS)[]), 'stalls'] as const;

/** Each measurement has a new agent, so that it pays for nothing that came before. */
async function onNewAgent<Result>(
  parent: Scope,
  rig: Rig,
  measure: (trial: Trial, weigh: () => Promise<Costs>) => Promise<Result>,
): Promise<Result> {
  await clearNode(rig);
  await using scope = parent.child('trial');
  const probe = await heapProbe(scope);
  const contender = await startContender(scope, 'caulk', rig.containerd, { env: probe.env });
  const trial = { ...rig, scope, contender };
  const heapMb = async (): Promise<number> =>
    (await probe.measure(contender.processes()[0] ?? NaN)).heapBytes / 1e6;
  const emptyMb = await heapMb();
  return await measure(trial, async () => ({
    'memory (PSS), MB': pssMb(trial),
    'live heap above an empty agent, MB': (await heapMb()) - emptyMb,
  }));
}

async function growthRows(
  scope: Scope,
  rig: Rig,
  name: keyof typeof DIMENSIONS,
): Promise<string[][]> {
  const { usualSize, measure } = DIMENSIONS[name];
  const at = (size: number): Promise<Costs> => {
    console.error(`${size} ${name}`);
    return onNewAgent(scope, rig, (trial, weigh) => measure(trial, size, weigh));
  };
  const [usual, large] = [await at(usualSize), await at(usualSize * TIMES)];
  return Object.entries(usual).map(([title, cost], index) => {
    const ratio = (large[title] ?? NaN) / cost;
    return [
      index === 0 ? `${figure(usualSize)} and ${figure(usualSize * TIMES)} ${name}` : '',
      ...[title, figure(cost), figure(large[title] ?? NaN)],
      ratio.toFixed(1) + (ratio > TIMES ? ', MISSED' : ''),
    ];
  });
}

async function stallRows(scope: Scope, rig: Rig): Promise<string[][]> {
  console.error('stalls');
  const { quiet, busy } = await onNewAgent(scope, rig, measureStalls);
  const cell = (ms: number[]): string => `${figure(median(ms))} (${figure(Math.max(...ms))})`;
  return [
    ['median (worst), ms', 'quiet', 'while 100,000 devices change twice a second'],
    ['exec of `true`', cell(quiet.exec), cell(busy.exec)],
    ['manifest removed → pod stopped', cell(quiet.termination), cell(busy.termination)],
  ];
}

await runProcess('scale', async (scope) => {
  const { values } = parseArgs({ options: { only: { type: 'string' } } });
  const parts = chosen('only', values.only, PARTS);
  if (!currentSandbox()) {
    const relaunch = await prepareLab(scope);
    throw new ExitCode(await relaunch(process.argv.slice(2)));
  }

  const rig = await startRig(scope);
  const growth = [['size', 'measure', 'usual', 'ten times', 'ratio']];
  let stalls: string[][] = [];
  for (const part of parts) {
    if (part === 'stalls') stalls = await stallRows(scope, rig);
    else growth.push(...(await growthRows(scope, rig, part)));
  }
  const tables = [growth, stalls].filter((rows) => rows.length > 1).map(table);
  const report = [...tables, await describeMachine(scope)].join('\n\n');
  writeFileSync(join(RESULTS_DIR, 'scale.md'), `${report}\n`);
  console.log(`\n${report}`);
});
