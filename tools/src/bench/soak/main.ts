// usage: npm run soak -- [--minutes 20] [--agents kubelet,caulk,split] [--leak heap|descriptor]
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import type { Scope } from '@caulk/scope';
import { ExitCode, runProcess } from '@caulk/service';
import { CONTROL_PLANE_PROGRAMS } from '../../lab/cluster/index.js';
import { tempDir } from '../../lab/temp-dir.js';
import type { AgentName } from '../driver/contender.js';
import { LEAK_KINDS } from '../driver/heap.js';
import { describeMachine, prepareLab, RESULTS_DIR } from '../driver/launch.js';
import { chosen } from '../driver/options.js';
import { figure, table } from '../driver/table.js';
import { drawChart } from './chart.js';
import type { Sample, SoakRecord } from './record.js';
import { soakNode } from './soak-node.js';
import { TOTALS } from './totals.js';
import { judgeCounts, judgeMemory } from './verdict.js';

const ROUND_SECONDS = 15;
const MINUTES = { fewest: 2, most: 24 * 60 };

function showProgress(agent: AgentName, sample: Sample): void {
  const clock = `${Math.floor(sample.seconds / 60)}:${String(sample.seconds % 60).padStart(2, '0')}`;
  const totals = TOTALS.map(({ title, of }) => `${title} ${figure(of(sample))}`);
  const done = `${sample.operations} operations, ${sample.pods} pods`;
  console.error(`${clock} ${agent}, ${done}: ${totals.join(', ')}`);
}

/** Side by side, each in a sandbox of its own, so that containerd's growth has one cause. */
async function soakAll(scope: Scope, agents: AgentName[]): Promise<SoakRecord[]> {
  const relaunch = await prepareLab(scope, CONTROL_PLANE_PROGRAMS);
  const directory = tempDir(scope);
  return Promise.all(
    agents.map(async (agent) => {
      const file = join(directory, agent);
      const code = await relaunch([...process.argv.slice(2), '--agents', agent, '--into', file]);
      if (code !== 0) throw new Error(`the soak of ${agent} did not finish`);
      return JSON.parse(readFileSync(file, 'utf8')) as SoakRecord;
    }),
  );
}

/** Prints each agent's trends. Only Caulk's decide the result. */
function passes(record: SoakRecord): boolean {
  const findings = [...judgeCounts(record), ...judgeMemory(record)];
  const rows = findings.map(({ what, trend, grows }) => [what, trend, grows ? 'GROWS' : '']);
  console.log(`\n${table([[record.agent, 'after warm-up', 'verdict'], ...rows])}`);
  return record.agent === 'kubelet' || findings.every(({ grows }) => !grows);
}

await runProcess('soak', async (scope) => {
  const text = { type: 'string' } as const;
  const { values } = parseArgs({
    options: { minutes: text, agents: text, leak: text, into: text },
  });
  const agents = chosen('agents', values.agents ?? 'kubelet,caulk', ['kubelet', 'caulk', 'split']);
  const [leak] = values.leak === undefined ? [] : chosen('leak', values.leak, LEAK_KINDS);
  const minutes = Number(values.minutes ?? 20);
  if (!(minutes >= MINUTES.fewest && minutes <= MINUTES.most)) {
    throw new Error(`--minutes must be a number from ${MINUTES.fewest} to ${MINUTES.most}`);
  }

  const [agent] = agents;
  if (values.into !== undefined && agent !== undefined) {
    const onSample = (sample: Sample): void => showProgress(agent, sample);
    const options = { agent, seconds: minutes * 60, roundSeconds: ROUND_SECONDS, leak, onSample };
    writeFileSync(values.into, JSON.stringify(await soakNode(scope, options)));
    return;
  }

  const records = await soakAll(scope, agents);
  const machine = await describeMachine(scope);
  writeFileSync(join(RESULTS_DIR, 'soak.json'), `${JSON.stringify({ machine, records })}\n`);
  writeFileSync(join(RESULTS_DIR, 'soak.svg'), drawChart(records));
  const passed = records.map(passes).every(Boolean);
  console.log(`\n${machine}\nThe chart and every sample are in ${RESULTS_DIR}`);
  console.log(passed ? 'The soak passed.' : 'The soak FAILED: Caulk grows.');
  if (!passed) throw new ExitCode(1);
});
