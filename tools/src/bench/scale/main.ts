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
import { median, repeat } from '../driver/statistics.js';
import { figure, table } from '../driver/table.js';
import { DIMENSIONS } from './dimensions.js';
import { type Costs, judgeGrowth, TIMES } from './growth.js';
import { measureStalls } from './stalls.js';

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
  const { usualSize, usualSamples, measure } = DIMENSIONS[name];
  const at = (size: number, weighed: boolean): Promise<Costs> => {
    console.error(`${size} ${name}`);
    return onNewAgent(scope, rig, (trial, weigh) =>
      measure(trial, size, weighed ? weigh : undefined),
    );
  };
  const usual = await repeat(usualSamples, (index) => at(usualSize, index === 0));
  const sizes = `${figure(usualSize)} and ${figure(usualSize * TIMES)} ${name}`;
  const rows = judgeGrowth(usual, await at(usualSize * TIMES, true));
  return rows.map((row, index) => [index === 0 ? sizes : '', ...row]);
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
  const growth = [['size', 'measure', 'usual', 'ten times', 'ratio', 'target']];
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
